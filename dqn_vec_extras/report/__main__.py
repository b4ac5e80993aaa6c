from dqn_vec_extras.report import main

if __name__ == "__main__":
    main()
