"""The engines that run a learner's list of operations. base.py has the protocol that they share."""

PYTORCH, C = ENGINES = ("pytorch", "c")  # here, so that the command line can list them and load nothing
