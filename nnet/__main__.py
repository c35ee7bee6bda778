from nnet.cli import main

main()
