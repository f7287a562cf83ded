"""Where the examples find a model's files."""

import os


def find(source: str, name: str) -> str:
    """The path of the file `name` in `source`, which is a folder or a name on the Hugging Face hub."""
    if os.path.isdir(source):
        return os.path.join(source, name)
    from huggingface_hub import hf_hub_download

    return hf_hub_download(source, name)
