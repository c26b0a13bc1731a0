"""Pretrained language and vision-language models of transformers: their files, their prompts and their tokenizers."""
