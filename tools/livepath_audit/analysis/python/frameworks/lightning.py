"""PyTorch Lightning, whose trainer calls the hooks of modules, data modules and callbacks."""

from livepath_audit.analysis.python.frameworks.interface import Framework
from livepath_audit.analysis.python.library import Library, framework_base, words

_PACKAGE = r"(lightning|pytorch_lightning)\.(.*\.)?"
_ANY = r"on_\w+ setup teardown (load_)?state_dict "
_DATA = _ANY + "prepare_data (train|val|test|predict)_dataloader transfer_batch_to_device "
_HOOKS = _DATA + (
    r"(training|validation|test|predict)_(step|step_end|epoch_end) configure_\w+ backward train "
    "optimizer_(step|zero_grad) lr_scheduler_step"
)
_RARER = r"(get|set)_\w+|_\w+_state_dict|\w*toggle_optimizer|clip_gradients|extra_repr|_apply|forward"


class Lightning(Framework):
    library = Library(
        calling_packages=words("lightning pytorch_lightning"),
        transparent=words("rank_zero_only"),
        bases=(
            framework_base(_PACKAGE + "LightningModule", _HOOKS, _RARER, forward="forward"),
            framework_base(_PACKAGE + "LightningDataModule", _DATA),
            framework_base(_PACKAGE + "Callback", _ANY),
            framework_base(_PACKAGE + r"\w+", _HOOKS + " add_arguments_to_parser", is_complete=False),
            framework_base(r"torchmetrics\..*", "update compute reset", is_complete=False),
        ),
    )
