from crushstore.cli.main import main

main()
