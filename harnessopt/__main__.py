from harnessopt.cli.app import main

main()
