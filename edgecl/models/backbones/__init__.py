"""Pretrained networks that a learner starts from. base.py has the protocol that they share."""
