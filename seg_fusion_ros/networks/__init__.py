"""One torch architecture per file, and the registry that names them."""

from seg_fusion_ros.networks.abmdrnet import AbmdrNet
from seg_fusion_ros.networks.adapnet import AdapNet
from seg_fusion_ros.networks.fcn import Fcn, FuseFcn
from seg_fusion_ros.networks.light import Light
from seg_fusion_ros.networks.network import Network

NETWORKS: dict[str, type[Network]] = {
    "light": Light,
    "fcn": Fcn,
    "adapnet": AdapNet,
    "fusefcn": FuseFcn,
    "abmdrnet": AbmdrNet,
}
"""Each has a recipe of its name in config/recipes."""
