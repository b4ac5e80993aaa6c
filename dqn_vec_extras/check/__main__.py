from dqn_vec_extras.check import main

if __name__ == "__main__":
    main()
