from . import main

main(prog_name="subspace-fill")
