"""Draw the README's explanation: python docs/examples/readme_figure.py docs/images"""

import runpy
import sys
from pathlib import Path

explanations = runpy.run_path(str(Path(__file__).with_name("quickstart.py")))[
    "explanations"
]
explanations.rejected()[0].plot().savefig(Path(sys.argv[1]) / "explanation.png", dpi=90)
