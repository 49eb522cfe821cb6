"""Run the campaigns of both papers, and remake every table and figure.

python analysis/remake_papers.py [FOLDER]

Finished runs in FOLDER are reused, and an interrupted one resumes.
"""

import cornish_porter
import cornish_porter_chains
import cornish_porter_surfaces
import forecasts
import galaxy
import wickham
from shared import chosen_folder

if __name__ == "__main__":
    folder = chosen_folder()
    for script in (forecasts, wickham, cornish_porter, cornish_porter_chains):
        script.main(folder)
    cornish_porter_surfaces.main(folder)
    galaxy.main(folder)
    print(f"The tables and figures are in {folder}")
