from pdeherd.cli import main

main()
