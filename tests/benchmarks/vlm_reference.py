"""The reference implementation for a vision-language model: transformers and peft, with a row for each caption.

It uses nothing of rsic. The image size, the rank, the adapted layers and the batch size are rsic's defaults.
"""

import json
import random
import resource
import time
from pathlib import Path

PROMPT = "Describe this aerial image in one sentence."
BATCH_CAPTIONS, RANK, SIDE = 20, 16, 512


def one_epoch(model_name, dataset, sampled, threads):
    """Train on the captions of `sampled` images and validate. Returns the seconds of each part, and the peak memory."""
    started = time.perf_counter()
    import peft
    import torch
    import transformers
    from PIL import Image
    from pycocoevalcap.cider.cider import Cider

    torch.set_num_threads(threads)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    processor = transformers.AutoProcessor.from_pretrained(model_name)
    model = transformers.AutoModelForImageTextToText.from_pretrained(model_name, dtype=torch.float32)
    lora = peft.LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules=r".*text_model.*\.[qkvo]_proj")
    model = peft.get_peft_model(model, lora).to(device)
    optimizer = torch.optim.AdamW([weights for weights in model.parameters() if weights.requires_grad], lr=1e-3)
    images = json.loads(Path(dataset, "dataset.json").read_text())["images"]
    train, val = ([image for image in images if image["split"] == name] for name in ("train", "val"))
    question = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": PROMPT}]}
    prompt = processor.apply_chat_template([question], add_generation_prompt=True)

    def encoded(batch, texts):
        pictures = [[Image.open(Path(dataset, "images", image["filename"])).convert("RGB")] for image in batch]
        one_crop = {"do_image_splitting": False, "size": {"longest_edge": SIDE}}
        return processor(text=texts, images=pictures, padding=True, return_tensors="pt", **one_crop).to(device)

    prompt_tokens = encoded(train[:1], [prompt])["input_ids"].shape[1]
    rows = [(image, each["raw"]) for image in random.Random(0).sample(train, sampled) for each in image["sentences"]]
    random.Random(0).shuffle(rows)
    ready = time.perf_counter()

    processor.tokenizer.padding_side = "right"
    for first in range(0, len(rows), BATCH_CAPTIONS):
        batch, captions = zip(*rows[first : first + BATCH_CAPTIONS], strict=True)
        inputs = encoded(batch, [f"{prompt} {caption}<end_of_utterance>" for caption in captions])
        labels = inputs["input_ids"].masked_fill(inputs["attention_mask"] == 0, -100)
        labels[:, :prompt_tokens] = -100
        (loss := model(**inputs, labels=labels).loss).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        loss.item()
    trained = time.perf_counter()

    written = []
    for first in range(0, len(val), BATCH_CAPTIONS):
        batch = val[first : first + BATCH_CAPTIONS]
        ids = model.generate(**encoded(batch, [prompt] * len(batch)), max_new_tokens=30, do_sample=False)
        written += processor.batch_decode(ids[:, prompt_tokens:], skip_special_tokens=True)
    references = {n: [" ".join(each["tokens"]) for each in image["sentences"]] for n, image in enumerate(val)}
    Cider().compute_score(references, {n: [text.lower().strip(" .")] for n, text in enumerate(written)})
    seconds = {"setup": ready - started, "train": trained - ready, "val": time.perf_counter() - trained}
    on_host = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds | {"peak": torch.cuda.max_memory_allocated() if device == "cuda" else on_host}
