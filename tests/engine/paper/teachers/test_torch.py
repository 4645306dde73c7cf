import numpy as np
import pytest
import torch

from calm_service import CALMClassifier, CALMRegressor
from calm_service.engine import PDP
from calm_service.engine.paper.teachers.torch_module import TorchTeacher
from tests.engine.generated import regional, shops

X, Y = regional(400)
PAPER = {"selection": "r2_gain", "curve_fitter": "surrogate"}
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


def network(outputs=1, *more):
    torch.manual_seed(0)
    layers = [torch.nn.Linear(3, 16), torch.nn.Tanh(), torch.nn.Dropout(0.5)]
    return torch.nn.Sequential(*layers, torch.nn.Linear(16, outputs), *more)


def test_a_module_runs_in_inference_mode_and_gets_its_flags_back():
    module, modes = network(), []
    module[0].eval()
    module[2].register_forward_hook(
        lambda part, *_: modes.append((part.training, torch.is_inference_mode_enabled()))
    )
    CALMRegressor(teacher=module, teacher_params={"device": "cpu"}, **PAPER).fit(X, Y)
    assert set(modes) == {(False, True)}
    assert [part.training for part in module.modules()] == [True, False, True, True, True]


def test_jac_is_the_derivative_and_leaves_no_gradient_on_the_module():
    module = network().double()
    teacher = TorchTeacher(module, batch_rows=64)
    steps = [teacher.forward(X + step) - teacher.forward(X - step) for step in 1e-6 * np.eye(3)]
    with torch.inference_mode():
        assert teacher.jac(X) == pytest.approx(np.column_stack(steps) / 2e-6, abs=1e-7)
    assert all(parameter.grad is None for parameter in module.parameters())


@pytest.mark.parametrize("values", [np.linspace(-1, 1, 7)[np.newaxis], X[:, :2]])
def test_rows_perturbed_on_the_device_are_those_that_numpy_builds(values):
    teacher = TorchTeacher(network().double(), batch_rows=100)
    plain = PDP(X, teacher.forward).probe.teacher.sweep(X, 2, values)
    assert teacher.sweep(X, 2, values) == pytest.approx(plain)


@pytest.mark.parametrize(
    ("logits", "squash"), [(1, torch.nn.Sigmoid()), (2, torch.nn.Softmax(dim=1))]
)
def test_a_classifier_may_give_logits_or_probabilities(logits, squash):
    modules = network(logits), network(logits, squash)
    teachers = [CALMClassifier(teacher=m, **PAPER).fit(X, Y > 0).teacher_ for m in modules]
    assert [teacher.output for teacher in teachers] == ["logit", "probability"]
    assert teachers[0].forward(X) == pytest.approx(teachers[1].forward(X), abs=1e-6)


@pytest.mark.parametrize(
    "error",
    [torch.cuda.OutOfMemoryError(), RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED")],
)
def test_a_batch_too_large_for_the_memory_is_split(error):
    def cramped(_, inputs):
        if len(inputs[0]) > 20:
            raise error

    module, grid = network().double(), np.linspace(-1, 1, 30)[np.newaxis]
    expected = TorchTeacher(module).sweep(X[:50], 0, grid)
    module.register_forward_pre_hook(cramped)
    assert TorchTeacher(module).sweep(X[:50], 0, grid) == pytest.approx(expected)
    assert TorchTeacher(module).jac(X).shape == X.shape


def test_the_built_in_perceptron_learns_levels_and_missing_values_by_its_seed_alone():
    frame, sales = shops(500)
    state = torch.get_rng_state()
    settings = {"teacher": "mlp", "teacher_params": {"epochs": 40}, "effect": "rhale", **PAPER}
    first, second = (CALMRegressor(**settings).fit(frame, sales) for _ in range(2))
    assert 1 in first.interactions_info_["split_features"][0]
    assert first.score(*shops(seed=1)) > 0.9
    assert first.to_model().digest == second.to_model().digest
    assert torch.equal(state, torch.get_rng_state())


def test_the_built_in_perceptron_classifies():
    estimator = CALMClassifier(teacher="mlp", teacher_params={"epochs": 40}, **PAPER).fit(X, Y > 0)
    assert ((estimator.teacher_.forward(X) > 0.5) == (Y > 0)).mean() > 0.85


@needs_cuda
def test_cuda_agrees_with_the_cpu_and_leaves_the_module_where_it_was():
    module = network()
    cuda, cpu = TorchTeacher(module, "cuda"), TorchTeacher(module)
    assert cuda.device.type == "cuda"
    assert cuda.forward(X) == pytest.approx(cpu.forward(X), abs=1e-4)
    assert cuda.jac(X) == pytest.approx(cpu.jac(X), abs=1e-4)
    assert not next(module.parameters()).is_cuda


@needs_cuda
def test_a_batch_too_large_for_the_card_is_split():
    width = 1 << 16
    rows = torch.cuda.get_device_properties(0).total_memory // (2 * width)
    wide = torch.nn.Sequential(torch.nn.Linear(3, width), torch.nn.Linear(width, 1))
    teacher = TorchTeacher(wide, "cuda", batch_rows=rows)
    assert teacher.forward(np.zeros((rows, 3))).shape == (rows,)
    assert teacher.batch_rows < rows


def test_a_module_that_writes_to_its_input_has_derivatives():
    module = torch.nn.Sequential(torch.nn.ReLU(inplace=True), torch.nn.Linear(3, 1))
    slopes = module[1].weight.detach().numpy()
    assert TorchTeacher(module).jac(X) == pytest.approx((X > 0) * slopes)


def test_another_error_of_the_module_is_not_taken_for_a_full_card():
    teacher = TorchTeacher(torch.nn.Linear(5, 1), batch_rows=64)
    with pytest.raises(RuntimeError, match="shapes"):
        teacher.forward(X)
    assert teacher.batch_rows == 64


def test_a_module_stays_on_the_cpu_though_there_is_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    module = network()
    teacher = TorchTeacher(module)
    assert teacher.module is module and teacher.device.type == "cpu"


class Recurrent(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.cudnn = torch.nn.GRU(1, 1, batch_first=True), []

    def forward(self, x):
        self.cudnn.append(torch.backends.cudnn.enabled)
        return self.cell(x[:, :, None])[0][:, -1]


def test_derivatives_are_taken_without_cudnn():
    module = Recurrent()
    assert TorchTeacher(module).jac(X).any()
    assert module.cudnn == [False] and torch.backends.cudnn.enabled


@needs_cuda
def test_a_recurrent_module_has_the_cpus_derivatives_on_cuda():
    module = Recurrent()
    expected = TorchTeacher(module).jac(X)
    assert TorchTeacher(module.cuda()).jac(X) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_module_in_half_precision_gets_exact_level_codes(dtype):
    class Parity(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.levels = torch.nn.Embedding.from_pretrained(torch.arange(3000.0)[:, None] % 2)
            self.norm, self.line = torch.nn.BatchNorm1d(1), torch.nn.Linear(1, 1)

        def forward(self, x):
            return self.levels(x[:, 0].long()) + 0 * self.line(self.norm(x[:, 1:]))

    module, rows = Parity().to(dtype), np.c_[np.arange(400) % 4 + 2500, X[:, 0]]
    effect = PDP(rows, module, schema={"feature_types": ["nominal", "continuous"]})
    assert effect.curve(0).y == pytest.approx([-0.5, 0.5, -0.5, 0.5])
    assert module.line.weight.dtype == dtype
