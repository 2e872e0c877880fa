from wingline.cli import main

main()
