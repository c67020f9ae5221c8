"""Nerlnet's files as a user might have them, and what such files mean."""

import json

import numpy as np

from tests.support.experiments import table


def model(system="0", token="none", arguments="", **changes):
    return {
        "_doc_note": "a comment",
        "modelType": "0",
        "layersSizes": "4,8,3",
        "layerTypesList": "1,3,3",
        "layers_functions": "1,7,11",
        "lossMethod": "2",
        "lr": "0.00002",
        "epochs": "2",
        "optimizer": "5",
        "infraType": "0",
        "distributedSystemType": system,
        "distributedSystemArgs": arguments,
        "distributedSystemToken": token,
    } | changes


def stock_files():
    def piece(source, start, workers):
        keys = {"sourceName": source, "startingSample": str(start), "numOfBatches": "4", "workers": workers}
        return keys | {"nerltensorType": "float"}

    source = {"frequency": "500", "policy": "0", "epochs": "1", "type": "0"}
    dc = {
        "nerlnetSettings": {"frequency": "50", "batchSize": "10"},
        "mainServer": {"port": "9001", "args": ""},
        "apiServer": {"port": "9002", "args": ""},
        "devices": [
            {"name": "desk", "ipv4": "192.0.2.1", "entities": "mainServer,apiServer,ra,feed,hall"},
            {"name": "shed", "ipv4": "192.0.2.2", "entities": "rb,tap,barn"},
        ],
        "routers": [{"name": "ra", "port": "9003", "policy": "0"}, {"name": "rb", "port": "9003", "policy": "0"}],
        "sources": [
            {"name": "feed", "port": "9004", **source},
            {"name": "tap", "port": "9004", **source, "policy": "1", "epochs": "3"},
        ],
        "clients": [
            {"name": "hall", "port": "9005", "workers": "boss"},
            {"name": "barn", "port": "9005", "workers": "a,b,own"},
        ],
        "workers": [
            {"name": name, "model_sha": key}
            for name, key in {"a": "one", "b": "two", "boss": "mean", "own": "alone"}.items()
        ],
        "model_sha": {
            "one": model("1", "herd7", "SyncMaxCount=3"),
            "two": model("1", "herd7", "SyncMaxCount=3", lr="0.5"),
            "mean": model("2", "herd7", "SyncMaxCount=3"),
            "alone": model(layersSizes="2x2x1k2x1x1x3p0s1t0,1,3", layerTypesList="2,9,5", layers_functions="6,1,4"),
        },
    }
    conn = {"connectionsMap": {"ra": ["mainServer", "feed", "hall", "rb"], "rb": ["ra", "tap"], "barn": ["rb"]}}
    exp = {
        "experimentName": "barn trial",
        "experimentType": "classification",
        "batchSize": 10,
        "csvFilePath": "rows.csv",
        "numOfFeatures": "4",
        "numOfLabels": "3",
        "headersNames": "low(0:1),mid,high",
        "Phases": [
            {
                "phaseName": "fit",
                "phaseType": "training",
                "sourcePieces": [piece("feed", 0, "a,own"), piece("tap", 35, "b")],
            },
            {"phaseName": "try", "phaseType": "prediction", "sourcePieces": [piece("tap", 80, "boss,own")]},
        ],
    }
    return {"dc": dc, "conn": conn, "exp": exp}


def save(workspace, files):
    return [workspace.write(f"{kind}_farm.json", json.dumps(content, indent="\t")) for kind, content in files.items()]


def generated_rows(exp):
    """Data of the shape that the flow document describes."""
    pieces = [piece for phase in exp["Phases"] for piece in phase["sourcePieces"]]
    rows = max(int(each["startingSample"]) + int(each["numOfBatches"]) * exp["batchSize"] for each in pieces)
    chance, labels = np.random.default_rng(0), int(exp["numOfLabels"])
    distinct = min(rows, 1000)
    features, classes = (
        chance.random((distinct, int(exp["numOfFeatures"]))).round(2),
        chance.integers(0, max(labels, 2), distinct),
    )
    return table(features, np.eye(labels)[classes] if labels > 1 else classes) * -(-rows // distinct)


def meaning(dc, conn, exp):
    """What stock takes from the standard keys, in a form that does not depend on order or on opaque names."""
    listed = [each for kind in ("routers", "sources", "clients") for each in dc[kind]]
    known = {each["name"] for each in listed} | {"mainServer", "apiServer"}
    pairs = {frozenset((key, other)) for key, others in conn["connectionsMap"].items() for other in others}
    pieces = ("sourceName", "startingSample", "numOfBatches", "workers")
    return {
        "devices": {each["name"]: set(each["entities"].split(",")) & known for each in dc["devices"]},
        "ports": {each["name"]: each["port"] for each in listed}
        | {key: dc[key]["port"] for key in ("mainServer", "apiServer")},
        "sources": {each["name"]: [each[key] for key in ("frequency", "policy", "epochs")] for each in dc["sources"]},
        "clients": {each["name"]: set(each["workers"].split(",")) for each in dc["clients"]},
        "workers": {each["name"]: _model_meaning(dc["model_sha"][each["model_sha"]]) for each in dc["workers"]},
        "links": {pair for pair in pairs if pair <= known - {"apiServer"}},
        "batch": (dc["nerlnetSettings"]["batchSize"], exp["batchSize"]),
        "data": [str(exp[key]) for key in ("experimentName", "experimentType", "csvFilePath", "headersNames")],
        "widths": [int(exp[key]) for key in ("numOfFeatures", "numOfLabels")],
        "phases": [
            (
                phase["phaseName"],
                phase["phaseType"],
                [[str(each[key]) for key in pieces] for each in phase["sourcePieces"]],
            )
            for phase in exp["Phases"]
        ],
    }


def _model_meaning(model):
    keys = ["infraType", "distributedSystemType"]
    keys += ["distributedSystemToken"] * (model["distributedSystemType"] != "0")
    keys += ["distributedSystemArgs"] * (model["distributedSystemType"] == "1")
    if model["infraType"] == "torch":
        settings = [
            str(model["train_params"][key]).replace(" ", "")
            for key in ("lr", "optimizer", "w_init_rand", "input_tensor_shape", "labels_shape")
        ]
        return [model[key] for key in (*keys, "pt_path")] + settings
    keys += [
        "modelType",
        "layersSizes",
        "layerTypesList",
        "layers_functions",
        "lossMethod",
        "lr",
        "epochs",
        "optimizer",
    ]
    return [model[key] for key in keys + ["modelArgs"] * (model["modelType"] == "9")]
