"""The plugin, under real Lightning."""

from pathlib import Path

import lightning
import models
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import mstore

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(1)
        self.layer = torch.nn.Linear(64, 64)

    def training_step(self, batch, index):
        loss = (self.layer(batch) - batch).square().mean()
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


def fit(epochs, plugin=None, ckpt_path=None):
    saving = ModelCheckpoint("checkpoints", monitor="loss", save_last=True)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(max_epochs=epochs, accelerator="cpu", plugins=plugin, callbacks=[saving], **quiet)
    rows = torch.randn(8, 64, generator=torch.Generator().manual_seed(2))
    trainer.fit(Model(), torch.utils.data.DataLoader(rows, batch_size=4), ckpt_path=ckpt_path)
    return trainer


def test_a_run_resumes_from_the_store_to_the_same_weights(store):
    plugin = mstore.lightning.CheckpointIO(store, "team/run")
    assert plugin.resume() is None
    first = fit(2, plugin)
    assert list(Path().rglob("*.ckpt")) == []
    tags = {tag: version.labels for version in store.ls("team/run") for tag in version.tags}
    assert tags["epoch-0-step-2"] == {"epoch": "0", "step": "2"}
    assert tags["last"] == tags["epoch-1-step-4"] == {"epoch": "1", "step": "4"}
    best = plugin.load_checkpoint(first.checkpoint_callback.best_model_path)
    by_ref = plugin.load_checkpoint(f"team/run:epoch-{best['epoch']}-step-{best['global_step']}")
    models.assert_same(best["state_dict"], by_ref["state_dict"])

    resumed = fit(4, plugin, plugin.resume())
    assert "layer.weight" in " ".join(store.version("team/run").weight_sets["checkpoint"])
    store.checkout("team/run:last", "out")
    want = fit(4).model.state_dict()
    models.assert_same(resumed.model.state_dict(), want)
    models.assert_same(Model.load_from_checkpoint("out/checkpoint.ckpt").state_dict(), want)
    models.assert_same(plugin.load_checkpoint("checkpoints/last.ckpt")["state_dict"], want)  # a real file, by now


def test_a_save_has_copied_its_tensors_when_it_returns(store):
    plugin, tensor = mstore.lightning.CheckpointIO(store, "run"), torch.arange(1e6)
    plugin.save_checkpoint({"whole": tensor, "view": tensor[5:9]}, "a/one.ckpt", {"message": "first", "labels": {"k": 1}})
    tensor.zero_()
    models.assert_same(plugin.load_checkpoint("a/one.ckpt"), {"whole": torch.arange(1e6), "view": torch.arange(5.0, 9)})
    assert [(v.message, v.labels) for v in store.ls("run")] == [("first", {"k": "1"})]


def test_a_failed_save_fails_the_run():
    with mstore.Store("store") as store, pytest.raises(mstore.UsageError, match="the save of no name"):
        fit(1, mstore.lightning.CheckpointIO(store, "no name"))
