from huddle_operator.cli.main import main

main()
