"""The parts of a training step that a recipe switches: losses, replay, augmentation and updates."""
