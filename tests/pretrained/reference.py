"""A vision-language model as transformers alone runs it, which rsic's paths must equal."""

import numpy as np
import torch
import transformers
from PIL import Image

from rsic.pretrained.prompt import INSTRUCTION
from tests.tiny_models import SIDE

ENDS = {"smolvlm": "<end_of_utterance>", "llava": "</s>", "qwen2-vl": "<|im_end|>", "paligemma": "<eos>"}
ENDS |= {"blip": "[SEP]", "encoder-decoder": "<|endoftext|>"}
_ONE_CROP = {
    "smolvlm": {"do_image_splitting": False, "size": {"longest_edge": SIDE}},
    "qwen2-vl": {"size": {"shortest_edge": SIDE**2, "longest_edge": SIDE**2}},
}


def pixels(images, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (images, SIDE, SIDE, 3), np.uint8)


def labelled_row(name, folder, image, caption):
    """The inputs for one caption, as each model's documentation builds them, and how many last tokens are scored."""
    picture = Image.fromarray(image)
    if name == "encoder-decoder":
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        inputs = transformers.AutoImageProcessor.from_pretrained(folder)(picture, return_tensors="pt")
        ids = tokenizer(ENDS[name] + caption + ENDS[name], return_tensors="pt").input_ids
        return {**inputs, "decoder_input_ids": ids}, ids.shape[1] - 1
    processor = transformers.AutoProcessor.from_pretrained(folder)
    if name == "blip":
        inputs = processor(images=picture, text=caption, return_tensors="pt")
        inputs["input_ids"][0, 0] = processor.tokenizer.bos_token_id
        return dict(inputs), inputs["input_ids"].shape[1] - 1
    if name == "paligemma":
        inputs = dict(processor(images=picture, text="caption en", suffix=caption, return_tensors="pt"))
        return inputs, int((torch.as_tensor(inputs.pop("labels")) != -100).sum())
    question = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": INSTRUCTION}]}
    reply = {"role": "assistant", "content": [{"type": "text", "text": caption}]}
    prompt = processor.apply_chat_template([question], add_generation_prompt=True)
    whole = processor.apply_chat_template([question, reply]).rpartition(caption)[0] + caption + ENDS[name]
    options = {"images": [[picture]], "return_tensors": "pt", **_ONE_CROP.get(name, {})}
    before, inputs = (processor(text=[text], **options) for text in (prompt, whole))
    return dict(inputs), inputs["input_ids"].shape[1] - before["input_ids"].shape[1]


def caption_loss(network, inputs, scored):
    ids = inputs.get("decoder_input_ids", inputs.get("input_ids"))
    logits = network(**inputs).logits[0, -scored - 1 : -1]
    return torch.nn.functional.cross_entropy(logits, ids[0, -scored:], reduction="sum")


def generated(network, processor, text, picture, **options):
    """What a user of an exported model writes."""
    inputs = processor(images=picture, text=text, return_tensors="pt")
    inputs.pop("labels", None)
    before = inputs["input_ids"].shape[1] - (network.config.model_type == "blip")  # BLIP drops the last token
    ids = network.generate(**inputs, **options)[0, before:]
    return processor.decode(ids, skip_special_tokens=True)
