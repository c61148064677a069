"""Drives the Hugging Face clients for hub_test.go, against whatever HF_ENDPOINT names."""

import hashlib
import sys
from collections.abc import Callable
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import errors

REPO = "team/model"
CARD = "---\nlicense: mit\npipeline_tag: text-generation\n---\n# A model\n"


def make(base: str, tuned: str) -> None:
    """Saves a small sharded Llama with a tokenizer, and a fine-tune of it."""
    import tokenizers
    import torch
    import transformers

    torch.manual_seed(1)
    config = transformers.LlamaConfig(
        vocab_size=3000,
        hidden_size=256,
        intermediate_size=512,
        num_hidden_layers=3,
        num_attention_heads=4,
    )
    model = transformers.LlamaForCausalLM(config).to(torch.bfloat16)
    words = tokenizers.models.WordLevel({"?": 0, "hello": 1}, unk_token="?")
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(words)
    )
    for folder in base, tuned:
        model.save_pretrained(folder, max_shard_size="2MB")
        tokenizer.save_pretrained(folder)
        Path(folder, "README.md").write_text(CARD)
        Path(folder, "notes").mkdir()
        Path(folder, "notes", "100% é #1.md").write_text(folder)
        Path(folder, "notes", "empty").touch()
        for weights in model.parameters():
            weights.data += 2e-4 * torch.randn_like(weights)


def load(revision: str, folder: str) -> None:
    """Loads a revision through the hub, and compares it with a folder's model.

    A pipeline must find its task from the model card alone.
    """
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer, pipeline

    got = AutoModelForCausalLM.from_pretrained(REPO, revision=revision).state_dict()
    want = AutoModelForCausalLM.from_pretrained(folder).state_dict()
    assert got.keys() == want.keys()
    for name in want:
        assert torch.equal(got[name], want[name]), name
    assert AutoTokenizer.from_pretrained(REPO, revision=revision).encode("hello") == [1]
    assert pipeline(model=REPO, revision=revision).task == "text-generation"
    print(len(want), "equal tensors")


def raises(error: type[Exception], call: Callable[[], object]) -> None:
    try:
        call()
    except error:
        return
    raise AssertionError(f"no {error.__name__}")


def api(revision: str, folder: str, root: str) -> None:
    """Asks every read route about a revision, whose files and root are given."""
    client, commit = hub.HfApi(), root[:40]
    want = {
        p.relative_to(folder).as_posix(): hashlib.sha256(p.read_bytes()).hexdigest()
        for p in Path(folder).rglob("*")
        if p.is_file()
    }
    info = client.model_info(REPO, revision=revision, files_metadata=True)
    assert info.sha == commit
    assert {s.rfilename: s.lfs.sha256 for s in info.siblings} == want
    assert sorted(client.list_repo_files(REPO, revision=commit)) == sorted(want)
    assert (revision, commit) in [
        (tag.name, tag.target_commit) for tag in client.list_repo_refs(REPO).tags
    ]
    assert client.list_repo_commits(REPO, revision=revision)[0].commit_id == commit
    found = client.get_paths_info(REPO, ["notes", "no", "config.json"], revision=commit)
    assert [entry.path for entry in found] == ["notes", "config.json"]
    assert client.file_exists(REPO, "notes/empty") and not client.file_exists(REPO, "x")
    assert client.repo_exists(REPO) and not client.repo_exists("team/absent")
    client.auth_check(REPO)

    for name, digest in want.items():
        data = Path(hub.hf_hub_download(REPO, name, revision=commit)).read_bytes()
        assert hashlib.sha256(data).hexdigest() == digest, name
    shard = min(name for name in want if name.endswith(".safetensors"))
    header = client.parse_safetensors_file_metadata(REPO, shard, revision=revision)
    assert header.tensors
    with hub.HfFileSystem().open(f"{REPO}@{revision}/{shard}") as remote:
        remote.seek(1_000_000)
        assert remote.read(99) == Path(folder, shard).read_bytes()[1_000_000:1_000_099]

    fetch = hub.hf_hub_download
    raises(errors.RepositoryNotFoundError, lambda: fetch("team/absent", "x"))
    raises(errors.RevisionNotFoundError, lambda: fetch(REPO, "x", revision="v9"))
    raises(errors.EntryNotFoundError, lambda: fetch(REPO, "x"))
    print(hub.__version__)


def snapshot(repo: str, revision: str, *patterns: str) -> None:
    """Downloads into the cache, and prints the folder."""
    allowed = list(patterns) or None
    print(hub.snapshot_download(repo, revision=revision, allow_patterns=allowed))


if __name__ == "__main__":
    commands: list[Callable[..., None]] = [make, load, api, snapshot]
    {command.__name__: command for command in commands}[sys.argv[1]](*sys.argv[2:])
