"""Pretrained architectures with tiny random weights, saved as real ones are. Nothing is downloaded."""

import tokenizers
import torch
import transformers as hf

SIDE = 32
FAST, PLAIN = ("smolvlm", "llava", "qwen2-vl", "paligemma"), ("blip", "encoder-decoder")
LANGUAGE_MODELS = ("gpt2", "llama", "mistral")

_TEXT = [
    "Describe this aerial image in one sentence. caption en User: Assistant: USER: ASSISTANT: user assistant",
    "There is a road near some trees, a river, two ponds and many buildings beside a green field.",
]
_SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
# Large weights, so that the logits depend clearly on the image and on each token's position.
_DECODER = _SIZES | {"num_key_value_heads": 1, "initializer_range": 0.2, "tie_word_embeddings": False}
_TOWER = _SIZES | {"num_hidden_layers": 1, "image_size": SIDE, "patch_size": 8, "initializer_range": 0.2}
_SQUARE = {"height": SIDE, "width": SIDE}


def _template(turn, image, reply):
    parts = f"{{% for c in m['content'] %}}{{{{ {image!r} if c['type'] == 'image' else c['text'] }}}}{{% endfor %}}"
    turns = f"{{% for m in messages %}}{turn.replace('PARTS', parts)}{{% endfor %}}"
    return f"{turns}{{{{ {reply!r} if add_generation_prompt }}}}"


def _bpe(eos, *special, bos=None, **named):
    bpe = tokenizers.Tokenizer(tokenizers.models.BPE())
    bpe.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.decoder, alphabet = tokenizers.decoders.ByteLevel(), tokenizers.pre_tokenizers.ByteLevel.alphabet()
    marks = ["<pad>", eos, *special, *filter(None, [bos]), *named.values()]
    trainer = tokenizers.trainers.BpeTrainer(special_tokens=marks, initial_alphabet=alphabet, show_progress=False)
    bpe.train_from_iterator(_TEXT, trainer)
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=bpe, eos_token=eos, bos_token=bos, pad_token="<pad>", extra_special_tokens=named
    )


def _ids(tokenizer, spare=0):
    ids = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("bos", "eos", "pad")}
    return ids | {"vocab_size": len(tokenizer) + spare}


def smolvlm():
    marks = {"image_token": "<image>", "fake_image_token": "<fake_token_around_image>"}
    tokenizer = _bpe("<|im_end|>", "<end_of_utterance>", "<global-img>", bos="<|im_start|>", **marks)
    turn = "{{ m['role'] | capitalize }}:{{ ' ' if m['role'] == 'assistant' }}PARTS<end_of_utterance>\n"
    images = hf.Idefics3ImageProcessor(size={"longest_edge": 4 * SIDE}, max_image_size={"longest_edge": SIDE})
    template = "<|im_start|>" + _template(turn, "<image>", "Assistant:")
    processor = hf.Idefics3Processor(images, tokenizer, image_seq_len=4, chat_template=template)
    text = _DECODER | _ids(tokenizer) | {"model_type": "llama"}
    options = {"image_token_id": tokenizer.image_token_id, "pad_token_id": 0}
    return hf.Idefics3Config(vision_config=_TOWER, text_config=text, scale_factor=2, **options), processor


def llava():
    """As in LLaVA-1.5, the template has no end token, and the model has more logits than the tokenizer has tokens."""
    tokenizer = _bpe("</s>", bos="<s>", image_token="<image>")
    images = hf.CLIPImageProcessor(size={"shortest_edge": SIDE}, crop_size=_SQUARE)
    template = _template("{{ m['role'] | upper }}: PARTS ", "<image>\n", "ASSISTANT:")
    processor = hf.LlavaProcessor(images, tokenizer, 8, "default", template, num_additional_image_tokens=1)
    text = _DECODER | _ids(tokenizer, spare=7) | {"model_type": "llama"}
    vision = _TOWER | {"model_type": "clip_vision_model", "num_hidden_layers": 2}
    return hf.LlavaConfig(vision_config=vision, text_config=text, image_token_index=tokenizer.image_token_id), processor


def qwen2_vl():
    marks = {"image_token": "<|image_pad|>", "video_token": "<|video_pad|>"}
    tokenizer = _bpe("<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|vision_start|>", "<|vision_end|>", **marks)
    turn, image = "<|im_start|>{{ m['role'] }}\nPARTS<|im_end|>\n", "<|vision_start|><|image_pad|><|vision_end|>"
    template = _template(turn.replace("}}\n", "}}{{ '\\n' }}"), image, "<|im_start|>assistant\n")
    images = hf.Qwen2VLImageProcessor(patch_size=4)
    processor = hf.Qwen2VLProcessor(images, tokenizer, hf.Qwen2VLVideoProcessor(), chat_template=template)
    rope = {"rope_parameters": {"rope_type": "default", "mrope_section": [2, 3, 3], "rope_theta": 100.0}}
    vision = {"depth": 1, "embed_dim": 32, "hidden_size": 32, "num_heads": 2, "patch_size": 4, "initializer_range": 0.2}
    names = {"image": "image_pad", "video": "video_pad", "vision_start": "vision_start", "vision_end": "vision_end"}
    ids = {f"{key}_token_id": tokenizer.convert_tokens_to_ids(f"<|{name}|>") for key, name in names.items()}
    return hf.Qwen2VLConfig(text_config=_DECODER | _ids(tokenizer) | rope, vision_config=vision, **ids), processor


def paligemma():
    tokenizer = _bpe("<eos>", bos="<bos>", image_token="<image>")
    images = hf.SiglipImageProcessor(size=_SQUARE)
    images.image_seq_length = 16
    processor = hf.PaliGemmaProcessor(images, tokenizer)
    text = _DECODER | _ids(tokenizer) | {"model_type": "gemma", "head_dim": 16}
    vision = _TOWER | {"model_type": "siglip_vision_model", "vision_use_head": False}
    sizes = {"projection_dim": 32, "hidden_size": 32, "image_token_index": tokenizer.image_token_id}
    return hf.PaliGemmaConfig(vision_config=vision, text_config=text, tie_word_embeddings=False, **sizes), processor


def blip():
    letters = "abcdefghijklmnopqrstuvwxyz0123456789"
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *".,", *letters, *(f"##{c}" for c in letters), "road"]
    tokenizer = hf.BertTokenizer({word: number for number, word in enumerate(words)})
    tokenizer.add_special_tokens({"bos_token": "[DEC]"})
    text = _SIZES | _ids(tokenizer) | {"sep_token_id": 3, "eos_token_id": 2, "encoder_hidden_size": 32}
    config = hf.BlipConfig(text_config=text | {"initializer_range": 0.2}, vision_config=_TOWER, initializer_range=0.2)
    return config, hf.BlipProcessor(hf.BlipImageProcessor(size=_SQUARE), tokenizer)


def encoder_decoder():
    """A ViT joined to a GPT-2. Such a pair has an image processor and a tokenizer, but no processor of both."""
    decoder, tokenizer = gpt2()
    config = hf.VisionEncoderDecoderConfig.from_encoder_decoder_configs(hf.ViTConfig(**_TOWER), decoder)
    config.decoder_start_token_id = config.pad_token_id = tokenizer.eos_token_id
    return config, hf.ViTImageProcessor(size=_SQUARE), tokenizer


def gpt2():
    tokenizer = _bpe("<|endoftext|>")
    return hf.GPT2Config(n_embd=32, n_layer=2, n_head=2, initializer_range=0.2, **_ids(tokenizer)), tokenizer


def llama():
    return hf.LlamaConfig(**_DECODER, **_ids(tokenizer := _bpe("</s>"))), tokenizer


def mistral():
    """Its sliding window is shorter than a prefix and a caption."""
    return hf.MistralConfig(**_DECODER, **_ids(tokenizer := _bpe("</s>")), sliding_window=10), tokenizer


def bert():
    tokenizer = blip()[1].tokenizer
    deep = _SIZES | {"num_hidden_layers": 17}  # it also stands in for RoBERTa-large
    return hf.BertConfig(**deep, vocab_size=len(tokenizer), initializer_range=0.2), tokenizer


def save_tiny(name, folder):
    hf.logging.disable_progress_bar()
    config, *parts = globals()[name.replace("-", "_")]()
    auto = hf.AutoModelForCausalLM if name in LANGUAGE_MODELS else hf.AutoModelForImageTextToText
    auto = hf.AutoModelForMaskedLM if name == "bert" else auto
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        for part in (auto.from_config(config), *parts):
            part.save_pretrained(folder)
    return folder
