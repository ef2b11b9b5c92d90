"""A device's linker sections, as the macros that c/include/edgecl_sections.h reads."""

from edgecl.budget.devices import Device


def section_macros(device: Device | None) -> str:
    """The lines that go before a generated file's first #include. A profile's sections are checked names."""
    sections = {"ARENA": device.ram_section, "CONSTANTS": device.constants_section} if device else {}
    return "".join(
        f'#define EDGECL_BOARD_{kind}_SECTION "{name}"\n' for kind, name in sections.items() if name
    )


def model_file(source: str, device: Device | None) -> str:
    """model.c, with its constants in the device's section."""
    return source.replace("#include", f"{section_macros(device)}#include", 1)
