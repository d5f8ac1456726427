"""How soon a new film's cast finds its director, beside LightFM. Both fit on two threads."""

import time

import numpy as np
from lightfm import LightFM
from sklearn.preprocessing import MultiLabelBinarizer, normalize

from benchmarks import datasets, harness

LIGHTFM_EPOCHS, EPOCHS = (5, 10, 20, 30, 45, 60, 90, 120, 160), (1, 2, 3)


def main() -> None:
    seen, unseen = datasets.split(datasets.films(harness.arguments(__doc__).data))
    cast, directors = (
        MultiLabelBinarizer(sparse_output=True).fit(film[key] for film in seen)
        for key in ("cast", "directors")
    )
    actors, columns = set(cast.classes_), {name: at for at, name in enumerate(directors.classes_)}
    asked = [
        f for f in unseen if actors.intersection(f["cast"]) and columns.keys() & f["directors"]
    ]
    truth = [next(columns[name] for name in f["directors"] if name in columns) for f in asked]

    def row(method: str, scores: np.ndarray, **seconds: float) -> dict:
        better = (scores > scores[np.arange(len(asked)), truth, None]).sum(axis=1)
        return {
            "method": method,
            "top-1": np.mean(better == 0),
            "hit@10": np.mean(better < 10),
            **seconds,
        }

    rows = []
    for epochs in EPOCHS:
        with harness.scratch() as folder:
            table = {"source": seen, "id": "id", "fields": datasets.FILM_FIELDS}
            harness.write_site(folder, {"films": table}, epochs=epochs)
            run, model = harness.run(folder, "train"), harness.model_in(folder)
            queries = model.embed([{"cast": film["cast"]} for film in asked])
            scores = queries @ model.embed([{"directors": [name]} for name in columns]).T
            seconds = {"fit s": model.report["fit_seconds"], "whole command s": run.seconds}
            rows.append(row(f"feat2vec, {epochs} epochs", scores, **seconds))

    known, new = (
        cast.transform([name for name in film["cast"] if name in actors] for film in films)
        for films in (seen, asked)
    )
    made, peer = directors.transform(film["directors"] for film in seen), []
    lightfm, seconds = LightFM(no_components=128, loss="warp", max_sampled=100, random_state=0), 0.0
    for done, epochs in zip((0, *LIGHTFM_EPOCHS), LIGHTFM_EPOCHS):
        started = time.perf_counter()
        lightfm.fit_partial(made, user_features=known, epochs=epochs - done, num_threads=2)
        seconds += time.perf_counter() - started
        queries = normalize(lightfm.get_user_representations(new)[1])
        scores = queries @ normalize(lightfm.item_embeddings).T
        peer.append(row(f"LightFM, {epochs} epochs", scores, **{"fit s": seconds}))
        if len(peer) > 2 and max(each["top-1"] for each in peer[-2:]) < peer[-3]["top-1"] + 0.001:
            break
    harness.print_table("Cast to director", rows + peer)


if __name__ == "__main__":
    main()
