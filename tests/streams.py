"""Small made-up streams."""

import numpy as np

TINY_CONDENSATION = {"restarts": 1, "proxy_steps": 2, "matches": 2, "real_batch": 6, "proxy_width": 4}
TASK_RECIPES = {
    "online": {},
    "online, task scenario": {"scenario": "task", "method": "ace", "momentum": 0.5},
    "online dpncl": {"method": "dpncl"},
    "freeze": {"method": "freeze"},
    "offline freeze": {"method": "freeze", "epochs": 2, "model": "resnet32", "width": 2},
    "joint": {"method": "joint", "epochs": 2},
    "epochs": {"epochs": 2, "steps": 2, "model": "resnet18", "width": 2, "learning_rate": 0.01},
    "dpncl, noos": {"method": "dpncl", "oversample": "noos", "momentum": 0.9, "keep_per_class": 3},
    "distill, cos, base": {"method": "distill", "oversample": "cos", "store": "raw", "replay_by": "example"},
    "retrained on jpeg": {"retrain": True, "task_steps": 3},
    "ccmcl": {"method": "ccmcl", "model": "convnet", "task_steps": 3, **TINY_CONDENSATION},
    "dcgm": {"method": "dcgm", "task_steps": 3, "bits": 8, "start": "random", **TINY_CONDENSATION},
    "ccmcl + dpncl": {"method": "dpncl", "store": "composite", "component_size": 1, **TINY_CONDENSATION},
    "base, composite+jpeg": {"store": "composite+jpeg", "base_epochs": 1, **TINY_CONDENSATION},
}


def patterns(count, shape=(3, 12, 12), classes=4, seed=0):
    """Noisy images (N, H, W, C) whose brightness gives their class, and labels that arrive in turn."""
    generator = np.random.default_rng(seed)
    labels = generator.integers(0, 1 + np.arange(count) * classes // count)
    noise = generator.integers(0, 40, (count, shape[1], shape[2], shape[0]))
    return (noise + labels[:, None, None, None] * (210 // classes)).astype(np.uint8), labels.tolist()


def state_bytes(learner, folder):
    learner.save(folder / "compared.ecl")
    return (folder / "compared.ecl").read_bytes()


def tasks_of(shape, tasks=2, per_task=2, per_class=12):
    """Images and labels for each task, a class after another."""
    labels = np.arange(tasks * per_task).repeat(per_class)
    noise = np.random.default_rng(0).integers(0, 40, (len(labels), shape[1], shape[2], shape[0]))
    images = (noise + labels[:, None, None, None] * (210 // (tasks * per_task))).astype(np.uint8)
    return list(zip(np.split(images, tasks), labels.reshape(tasks, -1).tolist(), strict=True))
