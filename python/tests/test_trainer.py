"""The callback, under transformers' real Trainer."""

import hashlib
import os
import shutil
import signal
from pathlib import Path

import pytest
import ranks
import torch
import torch.distributed as dist
from conftest import until

import mstore

STEPS = 6


def train(store, out, at_step=None, **options):
    """Trains a tiny model with dropout, resuming if it can. at_step(step, callback) runs as each step begins."""
    import transformers

    class Hook(transformers.TrainerCallback):
        def on_step_begin(self, args, state, control, **kwargs):
            steps.append(state.global_step + 1)
            if at_step:
                at_step(steps[-1], callback)

    torch.manual_seed(1)
    sizes = {"vocab_size": 500, "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 1, "num_attention_heads": 2}
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(500, (8, 16))]
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, attention_dropout=0.1))
    options = {"max_steps": STEPS, "save_steps": 1, "save_total_limit": 1, "logging_steps": 1, "learning_rate": 1e-3, **options}
    out = out.format(rank=os.environ.get("RANK"))
    quiet = {"report_to": "none", "disable_tqdm": True}
    args = transformers.TrainingArguments(out, per_device_train_batch_size=2, use_cpu=True, **quiet, **options)
    callback, steps = store and mstore.transformers.Callback(store, "team/run"), []
    callbacks = [Hook(), callback] if store else [Hook()]
    trainer = transformers.Trainer(model, args, train_dataset=rows, eval_dataset=rows, callbacks=callbacks)
    handler = signal.getsignal(signal.SIGTERM)
    trainer.train(resume_from_checkpoint=store and callback.resume(args))
    assert args.save_total_limit == options["save_total_limit"]
    assert signal.getsignal(signal.SIGTERM) == handler or args.enable_jit_checkpoint
    weights = b"".join(tensor.numpy().tobytes() for tensor in model.state_dict().values())
    return {"weights": hashlib.sha256(weights).hexdigest(), "steps": steps, "preempted": store and callback.preempted}


def stored_steps(store):
    return sorted({int(version.labels["step"]) for version in store.ls("team/run")})


def folders(out):
    return sorted(path.name for path in Path(out).iterdir())


def kill_at_step_4(step, callback):
    if step == 4:
        os.kill(os.getpid(), signal.SIGKILL)


def test_a_run_killed_with_9_resumes_to_the_same_weights(store, cli):
    [want] = ranks.succeed(1, train, None, "plain")
    assert ranks.run(1, train, store, "killed", kill_at_step_4) == [-signal.SIGKILL]
    [resumed] = ranks.succeed(1, train, store, "another-host")
    assert resumed["steps"] in ([3, 4, 5, 6], [4, 5, 6])  # the add of step 3 was under way
    assert resumed["weights"] == want["weights"]
    assert stored_steps(store) == [1, 2, 3, 4, 5, 6]
    assert folders("another-host") == ["checkpoint-6"]
    assert "loss" in store.ls("team/run")[0].labels
    cli("--store", store.location, "verify", "team/run:step-6", "./another-host/checkpoint-6")


def preempt_last_rank_at_step_3(step, callback):
    if step == 3 and (not dist.is_initialized() or dist.get_rank() == dist.get_world_size() - 1):
        os.kill(os.getpid(), signal.SIGTERM)


@pytest.mark.parametrize(
    "options", [{"save_steps": 100}, {"save_strategy": "epoch", "enable_jit_checkpoint": True}], ids=["steps", "epoch and jit"]
)
def test_sigterm_stores_the_step_and_stops(store, options):
    [want] = ranks.succeed(1, train, None, "plain", **options)
    [stopped] = ranks.succeed(1, train, store, "out", preempt_last_rank_at_step_3, **options)
    assert (stopped["steps"], stopped["preempted"], stored_steps(store)) == ([1, 2, 3], True, [3])
    Path("out/checkpoint-3/optimizer.pt").write_bytes(b"")
    assert ranks.succeed(1, train, store, "out", **options) == [{**want, "steps": [4, 5, 6], "preempted": False}]


@pytest.mark.parametrize("out", ["shared", "host-{rank}"])
def test_two_ranks_are_preempted_and_resume_through_a_server(server, cli, out):
    want = ranks.succeed(2, train, None, "plain")[0]
    with server.open() as store:
        stopped = ranks.succeed(2, train, store, out, preempt_last_rank_at_step_3)
        assert [(result["steps"], result["preempted"]) for result in stopped] == [([1, 2, 3], True)] * 2
        assert sorted(store.version("team/run:step-3").files) == folders("plain/checkpoint-6")
        assert {"rng_state_0.pth", "rng_state_1.pth"} < set(folders("plain/checkpoint-6"))
        usage = cli("--store", server.folder, "du")
        assert usage["delta_bytes"] > usage["new_bytes"]
        for rank in range(2):
            assert folders(out.format(rank=rank)) == ["checkpoint-3"]
        for folder in {out.format(rank=rank) for rank in range(2)}:
            shutil.rmtree(folder)
        assert ranks.succeed(2, train, store, out) == [{**want, "steps": [4, 5, 6], "preempted": False}] * 2
        assert stored_steps(store) == [1, 2, 3, 4, 5, 6]


def train_with_late_adds(store, fails_at=None, **options):
    """Each add begins only when the Trainer has written the next checkpoint, which would have deleted its folder."""
    add, saved = store.add, []

    def late_add(folder, ref, **more):
        step = int(ref.rpartition("-")[2])
        until(lambda: step == STEPS or Path(f"out/checkpoint-{step + 1}/trainer_state.json").exists())
        saved.append(add(folder, "no name" if step == fails_at else ref, **more))
        return saved[-1]

    store.add = late_add
    train(store, "out", **options)
    return saved


def test_training_goes_on_during_an_add_and_rotation_waits_for_it(server):
    Path("out/checkpoint-0").mkdir(parents=True)  # which nobody has stored
    with server.open() as store:
        [saved] = ranks.succeed(1, train_with_late_adds, store, learning_rate=1e-7)
        assert stored_steps(store) == [1, 2, 3, 4, 5, 6]
    assert folders("out") == ["checkpoint-0", "checkpoint-6"]
    assert [s.delta_bytes > 0 for s in saved] == [False] + [True] * 5


def test_a_failed_add_stops_training_and_its_folder_stays(store):
    [error] = ranks.run(1, train_with_late_adds, store, fails_at=3)
    assert "no name" in str(error)
    assert (stored_steps(store), folders("out")) == ([1, 2], ["checkpoint-3", "checkpoint-4"])


def train_with_own_store():
    with mstore.Store(f"store-{dist.get_rank()}") as store:
        train(store, "out")


def test_ranks_with_different_stores_stop_and_delete_nothing():
    assert ["must reach the same store" in str(error) for error in ranks.run(2, train_with_own_store)] == [True, True]
    assert folders("out") == ["checkpoint-1", "checkpoint-2"]


def test_the_best_checkpoint_is_kept_and_comes_back(store):
    # The highest loss counts as the best, so that it is an early one.
    options = {"eval_strategy": "steps", "load_best_model_at_end": True, "greater_is_better": True}
    [want] = ranks.succeed(1, train, None, "plain", **options)
    ranks.succeed(1, train, store, "out", preempt_last_rank_at_step_3, **options)
    assert folders("out") == ["checkpoint-1", "checkpoint-3"]
    shutil.rmtree("out")
    assert ranks.succeed(1, train, store, "out", **options)[0]["weights"] == want["weights"]
