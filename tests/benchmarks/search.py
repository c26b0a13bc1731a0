"""The mean average precision of `--query` over UCM's 21 classes, beside a filter on the captions."""

import argparse
from pathlib import Path

import numpy as np

import rsic
from rsic.data.loading import load_dataset

# In the order of UCM's files, of which each class has 100. The words are those that the training captions use.
QUERIES = (
    *("farmland", "airplane", "baseball diamond", "beach", "buildings", "plants on the ground"),
    *("dense residential area", "forest", "freeway", "golf course", "harbor", "intersection"),
    *("medium residential area", "mobile home park", "overpass", "parking lot", "river", "runway"),
    *("sparse residential area", "storage tank", "tennis court"),
)
MODELS = {
    "consensus": {"model": "consensus"},
    "lstm": {"model": "lstm"},
    "lstm-subword": {"model": "lstm", "preset": "small", "tokenizer": "subword"},
    "transformer": {"model": "transformer", "preset": "small"},
}


def average_precision(scores, is_wanted):
    """Images with equal scores are retrieved together."""
    return float(np.mean([is_wanted[scores >= score].mean() for score in scores[is_wanted]]))


def measure(model, dataset, split):
    """Each class's average precision, by the score and by the filter."""
    captioner, images = rsic.load(model), load_dataset(str(dataset)).split(split)
    classes = np.array([(int(Path(image.file).stem) - 1) // 100 for image in images])
    precisions = []
    for number, query in enumerate(QUERIES):
        records = list(captioner.describe([dataset / image.file for image in images], query=query))
        words = captioner.query(query).words
        passes = [all(set(forms) & set(r["caption"].lower().split()) for forms in words) for r in records]
        rankings = [record["score"] for record in records], passes
        precisions.append([average_precision(np.array(each, float), classes == number) for each in rankings])
    return np.array(precisions)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("store")
    parser.add_argument("--split", default="test")
    parser.add_argument("--only", nargs="+", choices=MODELS, default=MODELS)
    args = parser.parse_args()
    for name in args.only:
        spec = {"name": f"search-{name}", "dataset": str(args.dataset), "meteor": False, "spice": False, "test": False}
        rsic.run(spec | MODELS[name], args.store)
        found = measure(f"{args.store}/runs/search-{name}", args.dataset, args.split)
        worst = int(found[:, 0].argmin())
        print(
            f"{name}: --query {found[:, 0].mean():.3f}, the filter {found[:, 1].mean():.3f}; tennis court "
            f"{found[-1, 0]:.2f} and {found[-1, 1]:.2f}; the worst is {QUERIES[worst]}, {found[worst, 0]:.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
