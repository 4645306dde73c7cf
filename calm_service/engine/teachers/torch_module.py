"""A trained `torch.nn.Module` as a teacher, on CUDA where there is one."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Literal, get_args

import numpy as np

from calm_service.engine.checks import check_choice, check_count
from calm_service.errors import ModelError, quoted
from calm_service.extras import needs_extra
from calm_service.model.arrays import Floats

with needs_extra("torch"):
    import torch

Output = Literal["auto", "value", "logit", "probability"]

# Rows in one call of the module, until the device says that they are too many.
_BATCH_ROWS = {"cuda": 1 << 20, "cpu": 1 << 13}
_PROBE_ROWS = 4096


def chosen_device(device: str) -> torch.device:
    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        chosen = torch.device(device)
    except RuntimeError:
        raise ModelError(f"torch knows no device {quoted(device)}") from None
    if chosen.type == "cuda" and not torch.cuda.is_available():
        raise ModelError(f"the device {quoted(device)} was asked for, but torch finds no CUDA")
    return chosen


class TorchTeacher:
    """Runs `module` on coded rows, and leaves it on its device and in its mode.

    `output` is what the module gives. With `"auto"` that is probabilities if its outputs on
    the training rows could be some, else logits. Two outputs are two classes.
    """

    def __init__(
        self,
        module: torch.nn.Module,
        device: str = "auto",
        output: Output = "value",
        batch_rows: int | None = None,
    ) -> None:
        check_choice("output", output, get_args(Output))
        if batch_rows is not None:
            check_count("batch_rows", batch_rows, least=1)
        self.device = chosen_device(device)
        tensors = list(chain(module.parameters(), module.buffers()))
        here = torch.empty(0, device=self.device).device
        # `to` moves a module in place, and this one is the user's.
        elsewhere = any(tensor.device != here for tensor in tensors)
        self.module = copy.deepcopy(module).to(here) if elsewhere else module
        self.output = output
        self.batch_rows = batch_rows or _BATCH_ROWS.get(self.device.type, _BATCH_ROWS["cpu"])
        self._dtype = next((t.dtype for t in tensors if t.is_floating_point()), torch.float32)

    def fit(self, X: Floats, y: Floats | None = None, sample_weight: Floats | None = None) -> None:
        """Settle what `"auto"` means. The module itself is never trained."""
        if self.output == "auto":
            with torch.inference_mode():
                rows = X[:: max(len(X) // _PROBE_ROWS, 1)]
                raw = self._in_batches(rows, lambda x, _: self.module(x).reshape(len(x), -1))
            sums_to_one = raw.shape[1] == 1 or np.allclose(raw.sum(axis=1), 1, atol=0.01)
            in_range = ((raw >= 0) & (raw <= 1)).all()
            self.output = "probability" if in_range and sums_to_one else "logit"

    def forward(self, X: Floats) -> Floats:
        with torch.inference_mode():
            return self._in_batches(X, lambda x, _: self._score(x))

    def jac(self, X: Floats) -> Floats:
        """The derivative of `forward` by each feature, (rows, features)."""

        def gradient(x: torch.Tensor, _: slice) -> torch.Tensor:
            # A copy, since a module may write to its input.
            return torch.autograd.grad(self._score(x.requires_grad_().clone()).sum(), x)[0]

        with torch.inference_mode(False), torch.enable_grad():
            return self._in_batches(X, gradient)

    def sweep(self, X: Floats, feature: int, values: Floats) -> Floats:
        """`Teacher.sweep`, with the perturbed rows built on the device."""
        width = values.shape[1]

        def perturbed(x: torch.Tensor, rows: slice) -> torch.Tensor:
            own = self._tensor(values if len(values) == 1 else values[rows])
            copies = x.repeat_interleave(width, dim=0)
            copies[:, feature] = own.expand(len(x), width).reshape(-1)
            scores = [self._score(part) for part in copies.split(self.batch_rows)]
            return torch.cat(scores).reshape(len(x), width)

        with torch.inference_mode():
            return self._in_batches(X, perturbed, width)

    def _score(self, x: torch.Tensor) -> torch.Tensor:
        raw = self.module(x).reshape(len(x), -1)
        allowed = (1,) if self.output == "value" else (1, 2)
        if raw.shape[1] not in allowed:
            raise ModelError(
                f"the teacher gives {raw.shape[1]} outputs a row, "
                f"but must give {' or '.join(map(str, allowed))}"
            )
        if self.output in ("value", "probability"):
            return raw[:, -1]
        return torch.sigmoid(raw[:, 0] if raw.shape[1] == 1 else raw[:, 1] - raw[:, 0])

    def _in_batches(
        self, X: Floats, run: Callable[[torch.Tensor, slice], torch.Tensor], copies: int = 1
    ) -> Floats:
        """`run` over all rows, halving the batch whenever the device's memory runs out."""
        parts, start = [], 0
        with _evaluating(self.module):
            while start < len(X):
                rows = slice(start, min(start + max(self.batch_rows // copies, 1), len(X)))
                try:
                    parts.append(run(self._tensor(X[rows]), rows).cpu().double().numpy())
                    start = rows.stop
                except torch.cuda.OutOfMemoryError:
                    if self.batch_rows == 1:
                        raise
                    self.batch_rows = max(
                        min(self.batch_rows, (rows.stop - start) * copies) // 2, 1
                    )
        return np.concatenate(parts)

    def _tensor(self, values: Floats) -> torch.Tensor:
        return torch.tensor(np.ascontiguousarray(values), dtype=self._dtype, device=self.device)


@contextmanager
def _evaluating(module: torch.nn.Module) -> Iterator[None]:
    # Each part has a flag of its own, as when batch normalisation is frozen.
    flags = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for part, training in flags:
            part.training = training
