"""What `tune_trainer` costs a Hugging Face Trainer, on a real GPU, which it only reads.

    python -m benchmarks.trainer_gpu [--layers 22] [--seconds 240] [--run-seconds 4]

Runs of a random Llama alternate with and without it, in the order ABBA. Each is timed from
its third step to its last. What beginning and ending a run costs is given apart. Without a GPU it
trains a tiny model on the CPU, which only shows that the benchmark works.

The governor's thread holds the interpreter's lock now and then, which costs time only while the
GPU waits for Python. So fewer layers, with their shorter steps, are the harder case.
"""

import argparse
import gc
import os
import tempfile
import time
import warnings
from statistics import mean, median, stdev

STARTED_S = time.monotonic()
os.environ.update(SYNERGY_READ_ONLY="1", HF_HUB_OFFLINE="1")

import torch  # noqa: E402
import transformers  # noqa: E402
from scipy.special import stdtrit  # noqa: E402

import synergy_ml as sy  # noqa: E402
from synergy_ml.devices.meter import stop_meters  # noqa: E402

ON_GPU = torch.cuda.is_available()
WIDTH, WORDS, BATCH, TOKENS = (2048, 16000, 8, 1024) if ON_GPU else (128, 99, 2, 64)
UNTIMED_STEPS = 3


class Stopwatch(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        if state.global_step in (UNTIMED_STEPS, args.max_steps):
            if ON_GPU:
                torch.cuda.synchronize()
            self.start_s, self.end_s = getattr(self, "end_s", None), time.perf_counter()


def random_model(layers):
    config = transformers.LlamaConfig(
        vocab_size=WORDS,
        hidden_size=WIDTH,
        intermediate_size=11 * WIDTH // 4,
        num_hidden_layers=layers,
        num_attention_heads=WIDTH // 128,
        use_cache=False,
    )
    with torch.device("cuda" if ON_GPU else "cpu"):
        return transformers.LlamaForCausalLM(config).to(torch.bfloat16 if ON_GPU else torch.float32)


def run(model, steps, folder, *, tuned):
    """The time of a step, the time outside the timed steps, and what was logged."""
    rows = torch.randint(WORDS, (BATCH * (UNTIMED_STEPS + steps), TOKENS))
    arguments = transformers.TrainingArguments(
        folder,
        per_device_train_batch_size=BATCH,
        max_steps=UNTIMED_STEPS + steps,
        logging_steps=10,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    watch = Stopwatch()
    trainer = transformers.Trainer(
        model,
        arguments,
        train_dataset=[{"input_ids": row, "labels": row} for row in rows],
        callbacks=[watch],
    )
    trainer.remove_callback(transformers.PrinterCallback)
    if tuned:
        sy.tune_trainer(trainer, target="MIN_ENERGY", max_slowdown=0.05)
    gc.collect()
    start_s = time.perf_counter()
    logged = trainer.train().metrics
    timed_s, whole_s = watch.end_s - watch.start_s, time.perf_counter() - start_s
    stop_meters()  # which would linger into the next run
    return timed_s / steps, whole_s - timed_s, logged


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=22)
    parser.add_argument("--seconds", type=float, default=240, help="in all, imports included")
    parser.add_argument("--run-seconds", type=float, default=4, help="of each timed run")
    flags = parser.parse_args()
    deadline_s = STARTED_S + flags.seconds
    model, pairs, pair_s = random_model(flags.layers), [], 0.0
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SYNERGY_CACHE_DIR"] = folder
        run(model, 1, folder, tuned=False)
        gc.freeze()
        step_s, first_s, logged = run(model, 10, folder, tuned=True)
        assert "gpu_energy_wh" in logged or not ON_GPU, "the GPU was not measured"
        warnings.simplefilter("ignore", sy.SynergyWarning)
        steps = 10 * max(round(flags.run_seconds / step_s / 10), 1)
        print(
            f"{torch.cuda.get_device_name() if ON_GPU else 'CPU'}, torch {torch.__version__}, "
            f"transformers {transformers.__version__}, {model.num_parameters() / 1e6:.0f} M "
            f"parameters, runs of {steps} steps; ready after {time.monotonic() - STARTED_S:.0f} s",
            flush=True,
        )
        while len(pairs) < 3 or time.monotonic() + pair_s < deadline_s:
            start_s, order = time.monotonic(), (True, False) if len(pairs) % 2 else (False, True)
            runs = {tuned: run(model, steps, folder, tuned=tuned) for tuned in order}
            pairs.append((runs[False], runs[True]))
            pair_s, logged = time.monotonic() - start_s, runs[True][2]
            print(
                f"a step: {1e3 * runs[False][0]:.3f} ms, {1e3 * runs[True][0]:.3f} with it",
                flush=True,
            )
    ratios = [tuned[0] / bare[0] for bare, tuned in pairs]
    margin = stdtrit(len(ratios) - 1, 0.975) * stdev(ratios) / len(ratios) ** 0.5
    edges_s = [median(pair[side][1] for pair in pairs) for side in (0, 1)]
    print({name: round(value, 4) for name, value in logged.items() if name.startswith("gpu_")})
    print(
        f"With over without: {mean(ratios):.4f} +/- {margin:.4f} (95%, {len(ratios)} pairs; median "
        f"{median(ratios):.4f}). Beginning and ending a run add {edges_s[1] - edges_s[0]:.2f} s, "
        f"and {first_s - edges_s[0]:.2f} s the first time."
    )


if __name__ == "__main__":
    main()
