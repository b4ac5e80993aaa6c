from dqn_vec_extras.train import main

if __name__ == "__main__":
    main()
