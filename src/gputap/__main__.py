from gputap.cli import main

main()
