"""The table of metrics. Scoring, confidence intervals, the terminal, the report and the exports all read it.

To add a metric, write its `statistics` function in a new file, as `rouge.py` does, and add one entry here.
The entry's key names the score in `results.json`, in the CSV export and in `reporting/published.csv`.
"""

from functools import partial

from rsic.metrics import bertscore, bleu, cider, meteor, rouge, spice
from rsic.metrics.base import Metric

METRICS = {
    "bleu1": Metric("BLEU-1", bleu.statistics, partial(bleu.score, order=1), in_summary=False),
    "bleu2": Metric("BLEU-2", bleu.statistics, partial(bleu.score, order=2), in_summary=False, in_table=False),
    "bleu3": Metric("BLEU-3", bleu.statistics, partial(bleu.score, order=3), in_summary=False, in_table=False),
    "bleu4": Metric("BLEU-4", bleu.statistics, partial(bleu.score, order=4), shows_interval=True),
    "meteor": Metric("METEOR", meteor.Meteor, meteor.score),
    "rouge_l": Metric("ROUGE-L", rouge.statistics),
    "cider": Metric("CIDEr", cider.statistics, shows_interval=True),
    "spice": Metric("SPICE", spice.Spice),
    "bertscore": Metric("BERTScore", bertscore.BertScore, shows_interval=True),
}
