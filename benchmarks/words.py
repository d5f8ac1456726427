"""Word vectors from Wikipedia, beside Stanford's GloVe and gensim's CBOW, on two threads."""

import re
import time
from pathlib import Path

from gensim.models import KeyedVectors, Word2Vec
from scipy.stats import spearmanr

from benchmarks import datasets, harness

GLOVE = [
    "vocab_count -min-count 5 < wiki.txt > vocab.txt",
    "cooccur -memory 4 -window-size 5 -vocab-file vocab.txt < wiki.txt > counts.bin",
    "shuffle -memory 4 -seed 1 < counts.bin > shuffled.bin",
    "glove -vector-size 100 -iter 15 -threads 2 -x-max 10 -seed 1 -write-header 1"
    " -vocab-file vocab.txt -input-file shuffled.bin -save-file glove",
]


def scores(data: Path, vectors: KeyedVectors) -> dict:
    lines = (data / "simlex999/SimLex-999.txt").read_text().lower().splitlines()[1:]
    sets = {
        "WordSim353": datasets.word_pairs(data, "wordsim353_all"),
        "SimLex-999": {(a, b): float(score) for a, b, _, score, *_ in map(str.split, lines)},
    }
    found = {}
    for name, pairs in sets.items():
        known = [pair for pair in pairs if all(word in vectors for word in pair)]
        cosines = [vectors.similarity(*pair) for pair in known]
        found[name] = float(spearmanr(cosines, [pairs[pair] for pair in known]).statistic)
    return found


def main() -> None:
    programs = {"type": Path, "required": True, "help": "the folder of GloVe's four programs"}
    options = harness.arguments(__doc__, glove=programs)
    results = {}
    with harness.scratch() as folder:
        lines = (re.findall(r"\w+", line.lower()) for line in datasets.wikipedia(options.data))
        with (folder / "wiki.txt").open("w", encoding="utf-8") as corpus:
            corpus.writelines(" ".join(words) + "\n" for words in lines if words)

        (folder / "feat2vec.toml").write_text('[model]\ndim = 100\n[corpus]\nsource = "wiki.txt"')
        run = harness.run(folder, "train")
        harness.run(folder, "export", "--format", "word2vec")
        results["feat2vec"] = (
            run[:2],
            KeyedVectors.load_word2vec_format(folder / "export/words.txt"),
        )

        prefix = ["env", f"PATH={options.glove.resolve()}", "/bin/sh", "-c"]
        steps = [harness.run(folder, command, prefix=prefix) for command in GLOVE]
        costs = sum(step.seconds for step in steps), max(step.peak_mb for step in steps)
        results["GloVe"] = costs, KeyedVectors.load_word2vec_format(folder / "glove.txt")

        started = time.perf_counter()
        cbow = Word2Vec(corpus_file=str(folder / "wiki.txt"), vector_size=100, workers=2)
        results["gensim CBOW"] = (time.perf_counter() - started, ""), cbow.wv
    rows = [
        {
            "method": name,
            **scores(options.data, vectors),
            "seconds": took,
            "peak MB": peak,
        }
        for name, ((took, peak), vectors) in results.items()
    ]
    harness.print_table("Word vectors", rows)


if __name__ == "__main__":
    main()
