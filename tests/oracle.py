"""pycocoevalcap's scores, for the corpus and for each image."""

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge


def as_tables(candidates, references):
    truth = {i: [" ".join(words) for words in image] for i, image in enumerate(references)}
    return truth, {i: [" ".join(words)] for i, words in enumerate(candidates)}


def oracle_scores(candidates, references):
    tables = as_tables(candidates, references)
    bleu = {f"bleu{n}": pair for n, pair in enumerate(zip(*Bleu(4).compute_score(*tables, verbose=0), strict=True), 1)}
    return bleu | {"rouge_l": Rouge().compute_score(*tables), "cider": Cider().compute_score(*tables)}
