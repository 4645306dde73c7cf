"""The built-in neural teacher, `"mlp"`."""

import copy
import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from calm_service.definition.arrays import Floats
from calm_service.definition.schema import Schema
from calm_service.engine.checks import check_count
from calm_service.engine.data.targets import Task
from calm_service.engine.paper.teachers.torch_module import TorchTeacher, chosen_device
from calm_service.extras import needs_extra

with needs_extra("torch"):
    import torch

_MOST_LEVELS = 64
_PATIENCE = 10


class Perceptron(TorchTeacher):
    """A smooth multilayer perceptron, with early stopping on a tenth of the rows."""

    def __init__(
        self,
        task: Task,
        *,
        hidden: Sequence[int] = (64, 64),
        epochs: int = 200,
        learning_rate: float = 0.005,
        batch_size: int = 128,
        device: str = "auto",
        random_state: int | None = None,
    ) -> None:
        self.task = task
        self.hidden = [check_count("a hidden layer's size", size, least=1) for size in hidden]
        self.epochs = check_count("epochs", epochs, least=1)
        self.learning_rate = learning_rate
        self.batch_size = check_count("batch_size", batch_size, least=1)
        self.device = chosen_device(device)
        self.random_state = random_state

    def fit(
        self,
        X: Floats,
        y: Floats | None = None,
        sample_weight: Floats | None = None,
        schema: Schema = (),
    ) -> None:
        rng = np.random.default_rng(self.random_state)
        y = np.asarray(y, dtype=np.float64)
        classifying = self.task == "classification"
        centre, scale = (0.0, 1.0) if classifying else (y.mean(), y.std() or 1.0)
        weights = np.ones(len(y)) if sample_weight is None else sample_weight / sample_weight.mean()
        network = _Network(X, schema, self.hidden, rng).to(self.device)
        tensors = [torch.tensor(a, device=self.device) for a in (X, (y - centre) / scale, weights)]
        threads = torch.get_num_threads()
        # Sums split between threads round differently, and the seed must decide the model.
        torch.set_num_threads(1)
        try:
            with torch.enable_grad():
                self._train(network, *tensors, rng=rng)
        finally:
            torch.set_num_threads(threads)
        network.centre, network.scale = float(centre), float(scale)
        super().__init__(network, str(self.device), "logit" if classifying else "value")

    def _train(self, network: "_Network", *data: torch.Tensor, rng: np.random.Generator) -> None:
        X, y, weights = data
        functional = torch.nn.functional
        classifying = self.task == "classification"
        error = functional.binary_cross_entropy_with_logits if classifying else functional.mse_loss

        def loss(rows: np.ndarray) -> torch.Tensor:
            index = torch.as_tensor(rows, device=self.device)
            return (error(network(X[index]), y[index], reduction="none") * weights[index]).mean()

        held_out, rest = np.split(rng.permutation(len(X)), [math.ceil(len(X) / 10)])
        # Large tables take larger steps, so that an epoch stays a few hundred of them.
        batches = min(math.ceil(len(rest) / self.batch_size), 256)
        optimizer = torch.optim.Adam(network.parameters(), self.learning_rate)
        best, best_epoch, best_state = math.inf, 0, network.state_dict()
        for epoch in range(self.epochs):
            for rows in np.array_split(rng.permutation(rest), batches):
                optimizer.zero_grad()
                loss(rows).backward()
                optimizer.step()
            with torch.no_grad():
                now = float(loss(held_out))
            if now < best:
                best, best_epoch, best_state = now, epoch, copy.deepcopy(network.state_dict())
            elif epoch - best_epoch >= _PATIENCE:
                break
        network.load_state_dict(best_state)


class _Network(torch.nn.Module):  # type: ignore[misc]
    """Reads coded rows: numbers standardised, levels one-hot, and a flag for a missing value."""

    def __init__(
        self, X: Floats, schema: Schema, hidden: Sequence[int], rng: np.random.Generator
    ) -> None:
        super().__init__()
        known = np.ma.masked_invalid(X)
        deviation = known.std(axis=0).filled(0.0)
        inverse = np.divide(1.0, deviation, out=np.zeros_like(deviation), where=deviation > 0)
        hot_columns, hot_levels = [], []
        for j, feature in enumerate(schema):
            if feature.levels is not None:
                codes, counts = np.unique(known[:, j].compressed(), return_counts=True)
                common = codes[np.argsort(-counts, kind="stable")[:_MOST_LEVELS]]
                hot_columns += [j] * len(common)
                hot_levels += common.tolist()
                inverse[j] = 0.0
        self.register_buffer("mean", torch.tensor(known.mean(axis=0).filled(0.0)))
        self.register_buffer("inverse", torch.tensor(inverse))
        self.register_buffer("hot_columns", torch.tensor(hot_columns, dtype=torch.long))
        self.register_buffer("hot_levels", torch.tensor(hot_levels, dtype=torch.float64))
        self.register_buffer("gaps", torch.tensor(np.flatnonzero(np.isnan(X).any(axis=0))))
        self.centre, self.scale = 0.0, 1.0
        layers = []
        for inputs, outputs in pairwise(
            [X.shape[1] + len(hot_columns) + len(self.gaps), *hidden, 1]
        ):
            # Weights are drawn from our own generator, so that torch's global one is left alone.
            layer = torch.nn.utils.skip_init(torch.nn.Linear, inputs, outputs, dtype=torch.float64)
            for tensor in layer.parameters():
                tensor.data = torch.tensor(rng.uniform(-1, 1, tensor.shape) / math.sqrt(inputs))
            layers += [layer, torch.nn.SiLU()]
        self.layers = torch.nn.Sequential(*layers[:-1])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        numbers = torch.where(x.isnan(), 0.0, x - self.mean) * self.inverse
        flags = [x[:, self.hot_columns] == self.hot_levels, x[:, self.gaps].isnan()]
        inputs = torch.cat([numbers, *(flag.to(x.dtype) for flag in flags)], dim=1)
        return self.layers(inputs)[:, 0] * self.scale + self.centre
