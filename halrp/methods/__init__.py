"""Continual-learning methods, one module each. The module's name is the method's."""
