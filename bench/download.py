"""Finding the benchmark files: in the folder that KCOV_DATA names, or else downloaded and checked."""

import os
from pathlib import Path

HOST = "https://raw.githubusercontent.com"
# Folder on the host -> file name -> SHA-256.
FILES = {
    "ChristophRaab/stvm/845ab72c3eefade2a983891161aedab3bc9f1782/data/20Newsgroup": {
        "comp": "519aa5e083334cfc7d4892c4f3fa81ce326dc55255e2e0f4ce9dd93164b331c5",
        "rec": "821e5ceeaa647e1b2c9992c73e8a6f96e1b1db4a98dd4e2e9298036fd06bd1db",
        "sci": "5c040803134ed37080077a0a635f89e055aa1d5f726b362cc441e85a9296d94a",
        "talk": "e716e2a2c656cd66a45d40861867e8fc7d4f0ac281feca35390d7383b6843f8e",
    },
    "ChristophRaab/pctkvm/7bc08fa1c58985fa196c078812f971eb2fc6075d/data/Reuters": {
        "org_vs_people_1": "b1b15606db6587bfc29865823a56f0488f74d6cbf38c661afab963a9a81a9f6b",
        "org_vs_place_1": "6be2c7ef1823bda2c1d6b19b0f5ff8248b2a704542e943085626ec104e85420a",
        "people_vs_place_1": "a518f905101a170e22f1550fa52d5f182c3dd533281ac515b59d04a25c9f181a",
    },
    "AngryCarrot/JDA/12167daf32b01a07b85fdfa3db57a42b3be7eefe/data": {
        "COIL_1": "5001c5bcef8d95217d66a08bdccbcaae2bc8cd3142540ed4ec38ca0796342534",
        "Caltech10_SURF_L10": "4f9334c8ced489d5054de97a5fd51a61f017f3bcd1f38c9a85c6d78cb9d7bda5",
        "amazon_SURF_L10": "df32548b994e18d364c99e1f317e1fae100597259f0423a41b90f4f68187bb1f",
        "webcam_SURF_L10": "a6a9c78b4b7181dfbb58bcfd351d4ebd737f171c31247b8884948aa156d3f700",
        "dslr_SURF_L10": "44d673c68e1d07b837893aa74dba3b986e4a6cc3fd66f0dd357683bdef059216",
    },
}


def locate(name: str) -> Path:
    if folder := os.environ.get("KCOV_DATA"):
        path = Path(folder) / f"{name}.mat"
        if not path.exists():
            raise FileNotFoundError(f"KCOV_DATA is {folder}, which has no {path.name}; unset it to download")
        return path
    import pooch

    place, checksum = next((place, sums[name]) for place, sums in FILES.items() if name in sums)
    url = f"{HOST}/{place}/{name}.mat"
    return Path(pooch.retrieve(url, f"sha256:{checksum}", f"{name}.mat", pooch.os_cache("kcov")))
