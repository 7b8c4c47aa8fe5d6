"""Making a test of a program in which a replay could go stale: it runs eagerly and compiled, and must see the same."""

import math

from transforms.replay.twins import compare

import lamina


def replayed(program):
    """Some of the program's calls must be replayed."""

    def test():
        assert compare(program) > 0

    return test


def perhaps_refused(program):
    def test():
        compare(program)

    return test


def ramp(*shape):
    return lamina.arange(1.0, math.prod(shape or (4,)) + 1).reshape(shape or (4,)).clone()


def leaf(*shape):
    return ramp(*shape).requires_grad_()


class Box:
    def __init__(self, **attributes):
        vars(self).update(attributes)
