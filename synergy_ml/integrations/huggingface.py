"""`tune_trainer`: governs a Hugging Face Trainer."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, Unpack

from synergy_ml.base.errors import InputError
from synergy_ml.integrations.training import TrainingTuner, TuneOptions


class TrainerTuner(TrainingTuner):
    """Made by `tune_trainer`, and one of that trainer's callbacks.

    It also wraps three of the trainer's methods: a callback hears of no exception and no backward
    pass, and of a log only after TensorBoard, W&B and MLflow have.
    """

    def __init__(self, trainer: Any, **options: Unpack[TuneOptions]) -> None:
        super().__init__(**options)
        self._trainer, self._flos = trainer, 0.0
        self._wrappers: dict[str, Any] = {
            "train": self._closing(trainer.train),
            "log": self._adding(trainer.log),
            "compute_loss": self._before_backward(trainer.compute_loss),
        }
        vars(trainer).update(self._wrappers)
        trainer.add_callback(self)

    def __getattr__(self, name: str) -> Callable[..., None]:
        """The events of a TrainerCallback that are not used, without importing Transformers."""
        if not name.startswith("on_"):
            raise AttributeError(name)
        return lambda *_, **__: None

    def on_train_begin(self, args: Any, *_: Any, **__: Any) -> None:
        self._begin(args.device)

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self._resume()
        self._flos = self._trainer.current_flos

    def on_pre_optimizer_step(self, *_: Any, **__: Any) -> None:
        self._end_backward()

    def on_substep_end(self, *_: Any, **__: Any) -> None:
        # The trainer's count of operations is this rank's tokens or pixels, times a constant.
        earlier, self._flos = self._flos, self._trainer.current_flos
        self._add_batch(max(self._flos - earlier, 0))

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.on_substep_end()
        self._end_step()
        if control.should_evaluate or control.should_save:
            self._hold()

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._is_whole = False  # the next step waits for the loader to start again
        if control.should_evaluate or control.should_save:
            self._hold()

    def on_prediction_step(self, *_: Any, **__: Any) -> None:
        self._hold()  # also where a callback of the user's evaluates

    def _unwrap(self) -> None:
        """A method that the user has replaced since stays theirs."""
        for name, wrapper in self._wrappers.items():
            if getattr(self._trainer, name) is wrapper:
                setattr(self._trainer, name, wrapper.__wrapped__)
        self._wrappers = {}  # one that theirs still calls must not log an old run's metrics

    def _closing(self, train: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(train)
        def train_and_close(*args: Any, **kwargs: Any) -> Any:
            with self:
                return train(*args, **kwargs)

        return train_and_close

    def _before_backward(self, compute_loss: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(compute_loss)
        def compute_and_tell(*args: Any, **kwargs: Any) -> Any:
            loss = compute_loss(*args, **kwargs)
            self._begin_backward()
            return loss

        return compute_and_tell

    def _adding(self, log: Callable[..., None]) -> Callable[..., None]:
        @wraps(log)
        def add_and_log(logs: dict[str, Any], *args: Any, **kwargs: Any) -> None:
            if "train_loss" in logs:  # the run's summary
                self.close()
            if "train_loss" in logs or "loss" in logs:
                logs.update(self.metrics() if self._wrappers else {})
            log(logs, *args, **kwargs)

        return add_and_log


def tune_trainer(trainer: Any, **options: Unpack[TuneOptions]) -> TrainerTuner:
    """Save energy in each `train()` of a Hugging Face Trainer, and add its metrics to the logs.

    Options are those of `tune`. A second call replaces the first one's.
    """
    transformers = sys.modules.get("transformers")
    if not (transformers and isinstance(trainer, transformers.Trainer)):
        raise InputError(
            f"A {type(trainer).__module__}.{type(trainer).__name__} is not a transformers.Trainer. "
            "For Lightning, pass callbacks=[sy.LightningCallback()]."
        )
    TrainingTuner(**options)  # bad options leave the trainer as it is
    if earlier := trainer.pop_callback(TrainerTuner):  # as when a notebook's cell is run again
        earlier._unwrap()
    return TrainerTuner(trainer, **options)
