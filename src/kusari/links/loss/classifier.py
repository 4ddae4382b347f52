"""A model together with its loss, as a `Trainer` wants it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from kusari import functions as F
from kusari.autograd import Variable
from kusari.functions.evaluation.scores import Accuracy
from kusari.links.chain import Chain
from kusari.reporter import report

__all__ = ["Classifier"]


class Classifier(Chain):
    """Calls `predictor` on all arguments but the labels, and returns the loss.

    It reports "loss" and "accuracy", and keeps the latest of them, and the prediction `y`, as
    attributes.

    Args:
        predictor: The link that computes the scores.
        lossfun: Called as ``lossfun(y, t)``.
        accfun: Likewise. None, like ``compute_accuracy = False``, skips it.
        label_key: The position of the labels among the arguments, or their keyword.

    Call:
        ``model(x, t)`` takes the predictor's inputs and the labels, ``(batch,)`` for the default
        loss, and returns the loss, a scalar.

    >>> model = Classifier(L.Linear(2, 4, initialW=0))
    >>> round(model(np.ones((5, 2), np.float32), np.zeros(5, np.int32)).item(), 3)
    1.386
    """

    compute_accuracy = True

    def __init__(
        self,
        predictor: Callable[..., Any],
        lossfun: Callable[..., Variable] = F.softmax_cross_entropy,
        accfun: Callable[..., Any] | None = F.accuracy,
        label_key: int | str = -1,
    ) -> None:
        if not isinstance(label_key, int | str):
            raise TypeError(f"label_key is a position or a keyword, not {label_key!r}.")
        super().__init__()
        # A loss or a score that is a Link is neither trained nor saved.
        vars(self).update(lossfun=lossfun, accfun=accfun)
        self.label_key = label_key
        self.y: Any = None
        self.loss: Any = None
        self.accuracy: Any = None
        with self.init_scope():
            self.predictor = predictor

    lossfun: Callable[..., Variable]
    accfun: Callable[..., Any] | None

    def forward(self, *args: Any, **kwargs: Any) -> Variable:
        inputs, key = list(args), self.label_key
        try:
            t = kwargs.pop(key) if isinstance(key, str) else inputs.pop(key)
        except LookupError:
            raise ValueError(
                f"Classifier found no labels at label_key={key!r}: it was called with "
                f"{len(args)} positional arguments and the keywords {list(kwargs)}."
            ) from None
        self.y = self.loss = self.accuracy = None  # frees the last graph before the next is built
        self.y = self.predictor(*inputs, **kwargs)
        self.loss = loss = self.lossfun(self.y, t)
        report({"loss": loss}, self)
        if self.compute_accuracy and self.accfun is not None:
            if self.accfun is F.accuracy:  # the loss has judged the labels, by its ignore_label
                (self.accuracy,) = Accuracy(strict=False).apply((self.y, t))
            else:
                self.accuracy = self.accfun(self.y, t)
            report({"accuracy": self.accuracy}, self)
        return loss
