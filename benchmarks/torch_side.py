"""PyTorch's side of a comparison, at its best."""

import dataclasses
import itertools

import numpy as np
import torch
import torch._inductor.config

from benchmarks import torch_data
from benchmarks.torch_twin import TorchMFCN, torch_loss
from mfcn_jax.bench.timing import Job
from mfcn_jax.training.loss import targets_of


class TorchSide:
    """One case in PyTorch: channels-last, with autocast, a fused optimiser and pinned uploads.

    Args:
        inputs: a dataset for a case from files, and otherwise a batch.
        compiled: whether to use `torch.compile`.
        on_device: whether to augment on the device, and not with Pillow in the DataLoader.
    """

    def __init__(self, case, recipe, network, inputs, device, compiled, on_device) -> None:
        self.case, self.device, self.gpu = case, device, device == "cuda"
        self.compile = (lambda f: torch.compile(f, dynamic=False)) if compiled else (lambda f: f)
        # Without a cache of cast weights, which a CUDA graph would replay stale.
        self.autocast = torch.autocast(
            device, torch.bfloat16, enabled=case.precision == "bfloat16", cache_enabled=False
        )
        torch.set_float32_matmul_precision("high" if self.gpu else "highest")  # TF32, as in JAX.
        torch.backends.cudnn.deterministic = True  # Until `choose_algorithms`.
        if case.from_files:
            samples = [sample for sample in inputs.samples if sample.tampered]
            self.batches = torch_data.batches(samples, recipe, not on_device, self.gpu)
        elif case.task == "inference":
            images = torch.from_numpy(inputs.image)
            self.batches = itertools.repeat([images.pin_memory() if self.gpu else images])
        else:
            targets = np.array(targets_of(inputs.label, recipe.edge, recipe.edge_width)[0])
            pair = [torch.from_numpy(x).to(device) for x in (inputs.image, targets)]
            self.batches = itertools.repeat(pair)
        if case.task == "input":
            self.work = lambda images, targets: images
        elif case.task == "inference":
            self.work = self._forward(TorchMFCN(network).fold().to(device))
        else:
            self.work = self._update(TorchMFCN(network).to(device), recipe, on_device)
        self.uploads = torch.cuda.Stream() if self.gpu else None

    def _forward(self, model):
        torch._inductor.config.freezing = True
        if self.case.precision == "bfloat16":  # Or autocast would cast the weights in every call.
            for layer in model.encoder.modules():
                if isinstance(layer, torch.nn.Conv2d):
                    layer.to(torch.bfloat16)
        return torch.no_grad()(self.autocast(self.compile(model)))

    def _update(self, model, recipe, on_device):
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        settings = {"lr": recipe.learning_rate, "weight_decay": recipe.weight_decay, "fused": True}
        if recipe.optimizer == "sgd":
            optimizer = torch.optim.SGD(trained, momentum=recipe.momentum, **settings)
        else:
            optimizer = torch.optim.AdamW(trained, capturable=self.gpu, **settings)
        weights = torch.ones(1 + recipe.edge, 2, device=self.device)

        def objective(images, targets):
            return torch_loss(model(images), targets.float(), weights, recipe.dice)

        objective = self.autocast(self.compile(objective))
        augment = self.compile(torch_data.DeviceAugmenter(recipe).to(self.device))

        def update(*pair):
            loss = objective(*(augment(*pair) if on_device else pair))
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            return loss.detach()

        return update

    def _next_batch(self) -> list[torch.Tensor]:
        """The next batch on the device. Its upload overlaps the work on the one before."""
        batch = next(self.batches)
        if not self.gpu or batch[0].is_cuda:
            return batch
        with torch.cuda.stream(self.uploads):
            batch = [part.to(self.device, non_blocking=True) for part in batch]
        torch.cuda.current_stream().wait_stream(self.uploads)
        for part in batch:  # Or the next upload could reuse its memory too early.
            part.record_stream(torch.cuda.current_stream())
        return batch

    def job(self) -> Job:
        """On a GPU, each call returns an event that marks the end of its work."""

        def call():
            self.work(*self._next_batch())
            return torch.cuda.current_stream().record_event() if self.gpu else None

        job = Job(call, self.case.batch, warm_up=7 if self.case.task == "inference" else 2)
        if self.gpu:
            job = dataclasses.replace(job, wait=torch.cuda.Event.synchronize, in_flight=2)
        if self.case.from_files:
            job = dataclasses.replace(job, source=self.batches, ahead=torch_data.ahead())
        return job

    def first_output(self) -> np.ndarray:
        """The loss or the logits of one call, which compiles."""
        output = self.work(*self._next_batch()).float().cpu().numpy()
        self._release()
        return output

    def choose_algorithms(self) -> None:
        """Let cuDNN time its algorithms, now that nothing else runs on the GPU.

        PyTorch remembers a choice for each value of `deterministic`, so those that it made
        untimed while the sides compiled together no longer apply.
        """
        torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = False, True
        self.first_output()

    def capture(self) -> np.ndarray | None:
        """From now on replay all the work, the optimiser's too, as one CUDA graph."""
        self.choose_algorithms()
        fixed, stream = [part.clone() for part in self._next_batch()], torch.cuda.Stream()
        # Whatever a library sets up on a stream's first use must exist before the capture.
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(3):
                self.work(*fixed)
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        # By default, the DataLoader's pinning thread would spoil the capture.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            output = self.work(*fixed)

        def replay(*batch):
            for place, part in zip(fixed, batch, strict=True):
                place.copy_(part)
            graph.replay()
            return output

        # The graph uses the weights and the optimiser's state, but does not keep them alive.
        self.captured, self.work = self.work, replay
        found = self.first_output()
        if not np.isfinite(found).all():
            raise FloatingPointError("the CUDA graph's output is not finite")
        return found if self.case.task == "inference" else None

    def _release(self) -> None:
        """Hand the memory that is not in use back to the other sides."""
        if self.gpu:
            torch.cuda.empty_cache()
