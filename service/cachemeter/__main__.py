from cachemeter.cli import main

main()
