"""The engines that run a learner's list of operations. base.py has the protocol that they share."""
