"""PyTorch and Triton."""

from functools import partial

from livepath_audit.analysis.python.engine.entities import UNKNOWN, AbstractValue
from livepath_audit.analysis.python.engine.partition import Values
from livepath_audit.analysis.python.flow import containers, externals, handoff
from livepath_audit.analysis.python.flow.state import Handler, Site
from livepath_audit.analysis.python.flow.values import Container, Instance
from livepath_audit.analysis.python.frameworks.interface import Framework
from livepath_audit.analysis.python.library import Base, Library, words

_HOOKS = words(
    "extra_repr get_extra_state set_extra_state train _apply state_dict load_state_dict "
    "_load_from_state_dict _save_to_state_dict named_parameters named_buffers named_modules "
    "named_children right_inverse"
)
# What the ready-made layers leave for a subclass to replace.
_LAYER_HOOKS = words(
    "reset_parameters _reset_parameters reset_running_stats flatten_parameters _check_input_dim "
    "_conv_forward _output_padding _sa_block _mha_block _ff_block"
)
_OPTIMIZER_HOOKS = words("step zero_grad state_dict load_state_dict add_param_group")


class Torch(Framework):
    library = Library(
        tensor_packages=words("torch"),
        operator_namespaces=words("torch.ops"),
        bases=(
            Base(r"torch\.nn\..*Parameter", _HOOKS),
            Base(r"torch\.nn\.(.*\.)?(Module\w*|Sequential)", _HOOKS, forward="forward"),
            Base(r"torch\.nn\..*", _HOOKS | _LAYER_HOOKS, forward="forward"),
            Base(r"torch\.optim\.(optimizer\.)?Optimizer", _OPTIMIZER_HOOKS),
            Base(r"torch\.autograd\..*", words("forward backward setup_context jvp vmap")),
        ),
        certain_hooks=words("__torch_dispatch__ __torch_function__"),
        transparent=words("no_grad inference_mode enable_grad autocast unused ignore disable jit"),
        registering=words("register_forward_hook register_forward_pre_hook apply"),
        forwarding=words("checkpoint"),
        returns_first=words("torch.compile"),
        sequences=words("ModuleList"),
        mappings=words("ModuleDict"),
        data_types=words("Tensor LongTensor FloatTensor BoolTensor"),
        returns_self=words(
            "to eval train cpu cuda half float double bfloat16 requires_grad_ apply type to_empty"
        ),
        lists_fields=words("children named_children modules named_modules apply get_submodule"),
    )

    def function(self, dotted: str) -> Handler | None:
        table: dict[str, Handler] = {
            "torch.nn.Sequential": _sequential,
            "torch.jit.script": _script,
            "torch.jit.export": partial(handoff.register_callback, True),
        }
        return table.get(dotted)

    def attribute(self, value: AbstractValue, name: str, site: Site) -> Values:
        """The layers of a `ModuleDict` are its attributes too."""
        is_used = "ModuleDict" in site.flow.unit.used_attributes and not hasattr(dict, name)
        if is_used and isinstance(value, Container) and value.kind == "dict":
            site.flow.escape(value)  # The name may be one of its methods.
            return site.flow.union(containers.at(site.flow, value, name), UNKNOWN)
        return None


def _script(site: Site) -> Values:
    """A scripted model may be saved, and run elsewhere."""
    site.flow.each_of(site.arg(0), Instance, site.flow.escape)
    return site.arg(0)


def _sequential(site: Site) -> Values:
    """Calling it calls each layer. It is given the layers, or a dict of them."""
    flow = site.flow

    def layers(value: AbstractValue) -> Values:
        return containers.elements(flow, value) if isinstance(value, Container) else value

    return containers.holding(
        site.frame, flow.map(flow.union(*site.args, externals.starred(site)), layers), "layers"
    )
