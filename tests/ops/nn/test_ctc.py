import math
from itertools import groupby, product

import numpy as np
import pytest
from support import check, draw

import lamina
import lamina.nn.functional as F


def by_enumeration(logits, transcript):
    chances = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    paths = product(range(chances.shape[1]), repeat=len(chances))
    fitting = [path for path in paths if [label for label, _ in groupby(path) if label] == transcript]
    return -np.log(sum(chances[range(len(path)), path].prod() for path in fitting))


@pytest.mark.parametrize("transcript", [[], [1, 2], [2, 2]])
def test_the_loss_sums_over_every_alignment(transcript):
    def loss(logits):
        targets = logits.new_tensor(transcript, dtype=lamina.int64)
        return F.ctc_loss(logits.log_softmax(1), targets, 4, len(transcript), reduction="sum")

    check(loss, lambda logits: by_enumeration(logits, transcript), draw(4, 3))


def test_a_transcript_that_cannot_be_aligned():
    logits = draw(2, 3).requires_grad_()
    arguments = logits.log_softmax(1), logits.new_tensor([1, 1], dtype=lamina.int64), 2, 2
    assert F.ctc_loss(*arguments).item() == math.inf
    (loss := F.ctc_loss(*arguments, zero_infinity=True)).backward()
    assert loss.item() == 0 and not logits.grad.any()


def test_frames_in_a_stretch_and_after_it():
    def loss(logits):
        return F.ctc_loss(logits.log_softmax(1), logits.new_tensor([1, 1], dtype=lamina.int64), 9, 2, reduction="sum")

    check(loss, lambda logits: by_enumeration(logits[:9], [1, 1]), draw(11, 2))
