"""A trained `torch.nn.Module` as a teacher, run on the device where it lies."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Literal, get_args

import numpy as np

from calm_service.definition.arrays import Floats
from calm_service.definition.schema import Schema
from calm_service.engine.checks import check_choice, check_count
from calm_service.errors import ModelError, quoted
from calm_service.extras import needs_extra

with needs_extra("torch"):
    import torch

Output = Literal["auto", "value", "logit", "probability"]

# A batch starts with so many rows, and is halved when the device runs out of memory. Some CUDA
# kernels, such as attention's, put the batch on a grid axis that ends at 65,535.
_BATCH_ROWS = {"cuda": 65_535, "cpu": 1 << 13}
# cuBLAS and cuDNN allocate memory of their own, and report a full card as a plain RuntimeError.
_FULL_CARD = ("out of memory", "_STATUS_ALLOC_FAILED", "CUBLAS_STATUS_NOT_INITIALIZED")
_PROBE_ROWS = 4096


def chosen_device(device: str) -> torch.device:
    """The device of that name. `"auto"` is CUDA where there is one, and else the CPU."""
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
        tensors = list(chain(module.parameters(), module.buffers()))
        self.module = module
        self.device = tensors[0].device if tensors else torch.device("cpu")
        if device != "auto":
            self.device = torch.empty(0, device=chosen_device(device)).device
            if any(tensor.device != self.device for tensor in tensors):
                # `to` moves a module in place, and this one is the user's.
                self.module = copy.deepcopy(module).to(self.device)
        self.output = output
        self.batch_rows = batch_rows or _BATCH_ROWS.get(self.device.type, _BATCH_ROWS["cpu"])
        self._dtype = next((t.dtype for t in tensors if t.is_floating_point()), torch.float32)
        # These are the module's tensors in float32, if its own precision would round a code.
        self._widened: dict[str, torch.Tensor] = {}

    def fit(
        self,
        X: Floats,
        y: Floats | None = None,
        sample_weight: Floats | None = None,
        schema: Schema = (),
    ) -> None:
        """Settle what `"auto"` means, and the inputs' precision. The module is never trained."""
        codes = torch.tensor([code for feature in schema for code in feature.codes.tolist()])
        if self._dtype.itemsize < 4 and (codes.to(self._dtype).float() != codes).any():
            named = chain(self.module.named_parameters(), self.module.named_buffers())
            self._widened = {n: t.detach().float() for n, t in named if t.is_floating_point()}
        if self.output == "auto":
            with torch.inference_mode():
                rows = X[:: max(len(X) // _PROBE_ROWS, 1)]
                raw = self._in_batches(rows, lambda x, _: self._call(x))
            sums_to_one = raw.shape[1] == 1 or np.allclose(raw.sum(axis=1), 1, atol=0.01)
            in_range = ((raw >= 0) & (raw <= 1)).all()
            self.output = "probability" if in_range and sums_to_one else "logit"

    def forward(self, X: Floats) -> Floats:
        with torch.inference_mode():
            return self._in_batches(X, lambda x, _: self._score(x))

    def jac(self, X: Floats) -> Floats:
        """The derivative of `forward` by each feature, (rows, features)."""

        def gradient(x: torch.Tensor, _: slice) -> torch.Tensor:
            # The module gets a copy, since it may write to its input.
            return torch.autograd.grad(self._score(x.requires_grad_().clone()).sum(), x)[0]

        # cuDNN's recurrent layers give no gradient in evaluation mode, but torch's own do.
        without_cudnn = torch.backends.cudnn.flags(enabled=False)
        with torch.inference_mode(False), torch.enable_grad(), without_cudnn:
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

    def _call(self, x: torch.Tensor) -> torch.Tensor:
        if not self._widened:
            return self.module(x).reshape(len(x), -1)
        # Under autocast, layers also accept what the module itself casts to its own precision.
        with torch.autocast(self.device.type, self._dtype):
            raw = torch.func.functional_call(self.module, self._widened, (x,))
        return raw.reshape(len(x), -1)

    def _score(self, x: torch.Tensor) -> torch.Tensor:
        raw = self._call(x)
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
                except RuntimeError as error:
                    if self.batch_rows == 1 or not _is_out_of_memory(error):
                        raise
                    self.batch_rows = max(
                        min(self.batch_rows, (rows.stop - start) * copies) // 2, 1
                    )
        return np.concatenate(parts)

    def _tensor(self, values: Floats) -> torch.Tensor:
        dtype = torch.float32 if self._widened else self._dtype
        return torch.tensor(np.array(values, order="C"), dtype=dtype, device=self.device)


def _is_out_of_memory(error: RuntimeError) -> bool:
    is_torchs = isinstance(error, torch.cuda.OutOfMemoryError)
    return is_torchs or any(words in str(error) for words in _FULL_CARD)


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
