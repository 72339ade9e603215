from gmonk.cli.main import main

main()
