"""`LightningCallback`: governs a Lightning Trainer."""

import sys
from importlib import import_module
from typing import Any

from synergy_ml.integrations.training import TrainingTuner, batch_size

# Lightning comes as two packages, and each takes only callbacks of its own.
_NAMES = [name for name in ("lightning.pytorch", "pytorch_lightning") if name in sys.modules]
_CALLBACKS = [import_module(name).Callback for name in _NAMES or ["lightning.pytorch"]]


class LightningCallback(TrainingTuner, *_CALLBACKS):  # type: ignore[misc]
    """Save energy in each `fit`, and give the metrics to its loggers. Options are `tune`'s."""

    _global_step = 0

    def on_train_start(self, trainer: Any, module: Any) -> None:
        self._global_step = trainer.global_step
        self._begin(trainer.strategy.root_device)

    def on_train_epoch_start(self, *_: Any) -> None:
        self._is_whole = False  # the next step waits for the loader to start again

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, *_: Any) -> None:
        self._add_batch(batch_size(batch))

    def on_before_backward(self, *_: Any) -> None:
        self._begin_backward()

    def on_after_backward(self, *_: Any) -> None:
        self._end_backward()

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        earlier, self._global_step = self._global_step, trainer.global_step
        if self._global_step != earlier:  # otherwise gradients are being accumulated
            self._end_step()
            every = trainer.log_every_n_steps
            if every and self._global_step // every != earlier // every:
                self._log(trainer)

    def on_validation_start(self, *_: Any) -> None:
        self._hold()

    def on_save_checkpoint(self, *_: Any) -> None:
        self._hold()

    def on_train_end(self, trainer: Any, *_: Any) -> None:
        self.close()
        self._log(trainer)

    def on_exception(self, *_: Any) -> None:
        self.close()

    def _log(self, trainer: Any) -> None:
        if trainer.is_global_zero and trainer.loggers and (metrics := self.metrics()):
            for logger in trainer.loggers:
                # Lightning counts its own rows from 0.
                logger.log_metrics(metrics, step=max(trainer.global_step - 1, 0))
