"""Tables 1 and 2 of Zhang et al. 2021, and ABMDRNet against modular fusion."""

import re
from pathlib import Path

from benchmarks.papers.study import Study, Table

ABLATION = {
    # bridging, fusion, spatial_context, channel_context
    "BS": (0, "sum", "none", "none"),
    "+BMDR": (5, "sum", "none", "none"),
    "+BMDR+IFCNN": (5, "maximum", "none", "none"),
    "+BMDR+CW": (5, "spatial", "none", "none"),
    "+BMDR+CWF": (5, "channel", "none", "none"),
    "+MDRF+MSC-S": (5, "channel", "self", "none"),
    "+MDRF+MSC-C": (5, "channel", "cross", "none"),
    "+MDRF+MSC": (5, "channel", "both", "none"),
    "+MDRF+MSC+MCC-S": (5, "channel", "both", "self"),
    "+MDRF+MSC+MCC-C": (5, "channel", "both", "cross"),
    "+MDRF+MSC+MCC": (5, "channel", "both", "both"),
}
_SWITCHES = ("bridging", "fusion", "spatial_context", "channel_context")
_BASELINE, *_, _WHOLE = ABLATION
_CAMERAS = ("rgb", "thermal")


def switches(row: str) -> list[str]:
    return [f"settings.{key}={value}" for key, value in zip(_SWITCHES, ABLATION[row], strict=True)]


def table_1(study: Study) -> Table:
    return {row: study.alone(_expert(study, row)).means("mAcc", "mIoU") for row in ABLATION}


def table_2(study: Study) -> Table:
    score = study.alone(_expert(study, _WHOLE))
    means = score.means("mAcc", "mIoU")
    rows = {name: {"Acc": score.accuracy[name], "IoU": iou} for name, iou in score.iou.items()}
    return rows | {"mean": {"Acc": means["mAcc"], "IoU": means["mIoU"]}}


def dead_camera(study: Study) -> Table:
    """A dead camera sends nothing. A black one shows what a network makes of the other alone."""
    whole, baseline = _expert(study, _WHOLE), _expert(study, _BASELINE)
    singles = {name: study.expert(f"light-{name}", "light", name) for name in _CAMERAS}
    everyone = singles | {"abmdrnet": whole}
    rigs = {
        "ABMDRNet": study.rig("abmdrnet", {"abmdrnet": whole}, calibrated=False),
        "its baseline": study.rig("baseline", {"baseline": baseline}, calibrated=False),
        "modular": study.rig("modular", singles),
        "ABMDRNet, modular standing by": study.rig("standby", everyone, calibrated=False),
        "all three, calibrated together": study.rig("together", everyone),
    }
    table: Table = {}
    for title, rig in rigs.items():
        kinds = ["dropout"] if len(rig.expert_names) > 1 else ["dropout", "black"]
        for faults in ([], *([f"{camera}:{kind}"] for kind in kinds for camera in _CAMERAS)):
            miou = study.scores(rig, ["auto"], faults)["auto"].means("mIoU")["mIoU"]
            table.setdefault(title, {})["".join(faults) or "healthy"] = miou
    return table


def _expert(study: Study, row: str) -> Path:
    title = "-".join(["abmdrnet", *re.findall("[a-z]+", row.lower())])
    return study.expert(title, "abmdrnet", ",".join(_CAMERAS), switches(row))
