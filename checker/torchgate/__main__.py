from torchgate.cli.main import main

main()
