"""The keys of a model in Nerlnet's own words, as a worker file or a DC document has them."""

from pydantic import ConfigDict

from orchestrator.spec.schema.fields import Names, Section


class StockSection(Section):
    """Stock ignores unknown keys, and its planner adds some as comments."""

    model_config = ConfigDict(extra="ignore")


class TrainParams(StockSection):
    lr: str = "0.001"
    optimizer: str = "sgd"
    input_tensor_shape: Names | None = None
    labels_offset: str = "default"
    w_init_rand: str = "False"


class StockModel(StockSection):
    modelType: str = ""
    modelArgs: str = ""
    layersSizes: Names | None = None
    layerTypesList: Names | None = None
    layers_functions: Names | None = None
    lossMethod: str = ""
    lossArgs: str = ""
    lr: str = ""
    epochs: str = "1"
    optimizer: str = ""
    optimizerArgs: str = ""
    infraType: str = "0"
    distributedSystemType: str = "0"
    distributedSystemArgs: str = ""
    distributedSystemToken: str = ""
    pt_path: str = ""
    pt_checksum: str = ""
    train_params: TrainParams | None = None
