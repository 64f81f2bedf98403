from gangop.cli.main import main

main()
