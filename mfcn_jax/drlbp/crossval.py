"""The paper's stratified 10-fold cross-validation, beside the controls that explain it."""

import collections
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import clone

from mfcn_jax.decoding.headers import gives_label_away, header_accuracy, majority_share
from mfcn_jax.drlbp.classifier import SpliceClassifier, stratified_folds
from mfcn_jax.drlbp.described import REENCODED, Described, combine
from mfcn_jax.errors import InputError
from mfcn_jax.evaluation.scores import image_auc, mean
from mfcn_jax.terminal import track

SCORES = ("accuracy", "tpr", "tnr", "fpr", "auc")


def _scores(labels: np.ndarray, margins: np.ndarray) -> dict[str, float | None]:
    flagged, tampered = (margins > 0).astype(float), labels == 1
    return {
        "accuracy": mean((flagged == labels).astype(float)),
        "tpr": mean(flagged[tampered]),
        "tnr": mean(1 - flagged[~tampered]),
        "fpr": mean(flagged[~tampered]),
        "auc": image_auc(margins[tampered], margins[~tampered]),
    }


def _validate(
    features: np.ndarray, labels: np.ndarray, groups: Any, classifier: SpliceClassifier, count: int
) -> tuple[dict[str, Any], np.ndarray] | None:
    """Each score's mean and deviation over folds, and every image's out-of-fold log-odds."""
    folds = stratified_folds(labels, groups, count, classifier.random_state)
    if folds is None:
        return None
    margins, chosen = np.empty(len(labels)), []
    for train, test in track(folds, "Cross-validating", count):
        fitted = clone(classifier).fit(
            features[train], labels[train], groups if groups is None else groups[train]
        )
        margins[test] = fitted.decision_function(features[test]) * fitted.slope_
        chosen.append({"C": fitted.C_, "gamma": fitted.gamma_})
    by_fold = [_scores(labels[test], margins[test]) for _, test in folds]
    result: dict[str, Any] = {"chosen": chosen}
    for name in SCORES:
        values = np.array([scores[name] for scores in by_fold], float)
        result[name] = {"mean": float(np.nanmean(values)), "std": float(np.nanstd(values, ddof=1))}
    return result, margins


def _breakdowns(data: Described, margins: np.ndarray) -> dict[str, Any]:
    members: dict[str, dict[str, list[int]]] = collections.defaultdict(dict)
    for index, (sample, header, *_) in enumerate(data.facts):
        for trait, value in {**sample.traits, "format": str(header["format"])}.items():
            members[trait].setdefault(value, []).append(index)
    labels = data.labels
    return {
        trait: {
            v: {"images": len(i), **_scores(labels[i], margins[i])}
            for v, i in sorted(values.items())
        }
        for trait, values in members.items()
    }


def _study(
    name: str, data: Described, classifier: SpliceClassifier, count: int
) -> tuple[dict[str, Any], dict[str, Any]]:
    labels = data.labels
    counts = {"tampered": int(labels.sum()), "authentic": int((1 - labels).sum())}
    # A copy in the training folds would give the answer away, so copies always stay together.
    distinct = np.unique(data.pictures)
    copies = data.pictures if len(distinct) < len(labels) else None
    main = _validate(data.features[None], labels, copies, classifier, count)
    if main is None:
        raise InputError(
            f"{count} folds need {count} different images of each class, and {name} has "
            f"{counts['tampered']} tampered and {counts['authentic']} authentic; lower --folds"
        )
    others = {"reencoded": _validate(data.features[REENCODED], labels, copies, classifier, count)}
    shared = len(set(data.hosts)) < len(distinct)  # Otherwise grouping changes nothing.
    others["grouped_folds"] = (
        _validate(data.features[None], labels, data.hosts, classifier, count) if shared else main
    )
    headers = [data.facts[index].header for index in distinct]
    controls = {"header_only": {"accuracy": header_accuracy(headers, labels[distinct])}}
    for control, outcome in others.items():
        controls[control] = {score: outcome and outcome[0][score]["mean"] for score in SCORES}
    result = counts | main[0] | {"guessing": majority_share(labels), "controls": controls}
    result["duplicates"] = len(labels) - len(distinct)
    result |= {"groups": _breakdowns(data, main[1]), "meaning": _meaning(result)}
    runs = {name: main, f"{name}, re-encoded": others["reencoded"]}
    return result, {label: (labels, outcome[1]) for label, outcome in runs.items() if outcome}


def _meaning(result: dict[str, Any]) -> str:
    accuracy, guessing = result["accuracy"]["mean"], result["guessing"]
    headers, alike = (result["controls"][c]["accuracy"] for c in ("header_only", "reencoded"))
    after = f"with every image re-encoded it is {alike:.0%}, where guessing gives {guessing:.0%}"
    if gives_label_away(headers, guessing):
        return (
            f"File headers alone score {headers:.0%} here, so the accuracy of {accuracy:.0%} may "
            f"reflect how the files were saved; {after}."
        )
    if alike < accuracy - 0.05:
        return f"Part of the accuracy of {accuracy:.0%} comes from compression traces: {after}."
    return f"These controls do not explain away the accuracy of {accuracy:.0%}: {after}."


def _transfers(
    parts: Mapping[str, Described], classifier: SpliceClassifier
) -> list[dict[str, Any]]:
    """Scores of each dataset's model on those pictures of another that it was not fitted on."""
    rows = []
    for (source, train), quality in itertools.product(parts.items(), (None, REENCODED)):
        fitted = clone(classifier).fit(train.features[quality], train.labels, train.hosts)
        trained = {image.picture for image in train.facts}
        for target, test in parts.items():
            if target == source:
                continue
            new = np.array([image.picture not in trained for image in test.facts])
            labels, features = test.labels[new], test.features[quality][new]
            margins = fitted.decision_function(features) if new.any() else np.empty(0)
            row = {"train": source, "test": target, "reencoded": quality is not None}
            row |= {
                "images": len(labels),
                "guessing": majority_share(labels) if new.any() else None,
            }
            rows.append(row | _scores(labels, margins))
    return rows


def cross_validate(
    parts: Mapping[str, Described], classifier: SpliceClassifier, folds: int = 10
) -> tuple[dict[str, Any], dict[str, tuple[np.ndarray, np.ndarray]]]:
    """What `mfcn drlbp crossval --json` prints, and each run's labels and margins for an ROC plot.

    Several datasets are studied apart, under `datasets`, and combined, at the top level.
    """
    results: dict[str, Any] = {}
    curves: dict[str, Any] = {}
    for name, data in parts.items():
        results[name], own = _study(name, data, classifier, folds)
        curves |= own
    (whole, *_), transfers = results.values(), []
    if len(parts) > 1:
        whole, own = _study("combined", combine(list(parts.values())), classifier, folds)
        curves, transfers = curves | own, _transfers(parts, classifier)
    excluded = [entry._asdict() for data in parts.values() for entry in data.excluded]
    extras = {"datasets": results, "cross_dataset": transfers, "excluded": excluded, "folds": folds}
    return whole | extras, curves
