from rsic.cli.main import main

main()
